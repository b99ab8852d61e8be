# Each library comes from the first of these that has it: the system, the distribution's package unpacked into the build
# folder, and a pinned commit of its repository.
include("${CMAKE_CURRENT_LIST_DIR}/fetch.cmake")

set(install_line "sudo apt-get install libcli11-dev libfmt-dev nlohmann-json3-dev libprotozero-dev libsqlite3-dev")
if(CMAKE_HOST_APPLE)
  set(install_line "brew install cli11 fmt nlohmann-json protozero")
endif()

# Defines `target` for a header-only library. OLDEST is the oldest release of PACKAGE that is known to work.
function(torchpulse_header_library target header)
  cmake_parse_arguments(PARSE_ARGV 2 its "" "PACKAGE;OLDEST;REPOSITORY;COMMIT" "")
  string(MAKE_C_IDENTIFIER "${target}" name)
  find_path(${name}_INCLUDE_DIR "${header}")
  set(folder "${${name}_INCLUDE_DIR}")
  if(NOT folder)
    torchpulse_unpack_package(root ${its_PACKAGE} ${its_OLDEST})
    set(folder "${root}/usr/include")
    if(NOT root)
      torchpulse_fetch_commit(root "https://github.com/${its_REPOSITORY}" ${its_COMMIT})
      set(folder "${root}/include")
    endif()
    if(NOT root)
      torchpulse_missing(${its_REPOSITORY} "${install_line}")
    endif()
  endif()
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} SYSTEM INTERFACE "${folder}")
endfunction()

# The commits are of the releases that Homebrew has, so that a Mac builds against the same ones either way.
torchpulse_header_library(CLI11::CLI11 CLI/CLI.hpp PACKAGE libcli11-dev OLDEST 2.1.2
                          REPOSITORY CLIUtils/CLI11 COMMIT cbd58a3696887b34c70949aef21a71735a0c2ad5) # v2.7.2
torchpulse_header_library(torchpulse::fmt fmt/format.h PACKAGE libfmt-dev OLDEST 9.1.0
                          REPOSITORY fmtlib/fmt COMMIT 1be298e1bd68957e4cd352e1f676f00e07dcfb57) # 12.2.0
torchpulse_header_library(torchpulse::json nlohmann/json.hpp PACKAGE nlohmann-json3-dev OLDEST 3.11.2
                          REPOSITORY nlohmann/json COMMIT 55f93686c01528224f448c19128836e7df245f72) # v3.12.0
torchpulse_header_library(torchpulse::protozero protozero/pbf_writer.hpp PACKAGE libprotozero-dev OLDEST 1.7.1
                          REPOSITORY mapbox/protozero COMMIT af2f6e274e0a873a00e34d8c9ab99fca76898047) # v1.8.2

add_library(SQLite::SQLite3 INTERFACE IMPORTED GLOBAL)
if(APPLE)
  # The one that macOS ships. A search could find conda's, which the installed program would not find again.
  target_link_libraries(SQLite::SQLite3 INTERFACE sqlite3)
else()
  # The static library, where there is one, keeps the wheel self-contained.
  find_path(SQLite3_INCLUDE_DIR sqlite3.h)
  find_library(SQLite3_LIBRARY NAMES libsqlite3.a sqlite3)
  if(NOT SQLite3_INCLUDE_DIR OR NOT SQLite3_LIBRARY)
    torchpulse_unpack_package(root libsqlite3-dev 3)
    if(NOT root)
      torchpulse_missing("SQLite's development package" "${install_line}")
    endif()
    set(SQLite3_INCLUDE_DIR "${root}/usr/include")
    file(GLOB SQLite3_LIBRARY "${root}/usr/lib/*/libsqlite3.a")
  endif()
  target_include_directories(SQLite::SQLite3 SYSTEM INTERFACE "${SQLite3_INCLUDE_DIR}")
  target_link_libraries(SQLite::SQLite3 INTERFACE "${SQLite3_LIBRARY}")
endif()

if(NOT Python_INCLUDE_DIRS)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
  if(NOT Python_Development.Module_FOUND)
    set(python "python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")
    torchpulse_unpack_package(root lib${python}-dev 3.10)
    if(NOT root)
      torchpulse_missing("Python's development package" "sudo apt-get install ${python}-dev")
    endif()
    # Debian's pyconfig.h includes <ARCHITECTURE/pythonX.Y/pyconfig.h>.
    set(Python_INCLUDE_DIRS "${root}/usr/include/${python}" "${root}/usr/include")
  endif()
endif()

find_package(Threads REQUIRED)

add_library(torchpulse_headers INTERFACE)
# A release needs no library of fmt's. Other builds are much quicker with one.
if(TORCHPULSE_PRECOMPILE)
  find_library(FMT_LIBRARY fmt)
endif()
if(TORCHPULSE_PRECOMPILE AND FMT_LIBRARY)
  target_link_libraries(torchpulse_headers INTERFACE "${FMT_LIBRARY}")
else()
  target_compile_definitions(torchpulse_headers INTERFACE FMT_HEADER_ONLY=1)
endif()
target_link_libraries(torchpulse_headers INTERFACE torchpulse::fmt torchpulse::json torchpulse::protozero)
