# Each library comes from the system if it is installed, and otherwise from a pinned release.

set(install_line "sudo apt-get install libcli11-dev libfmt-dev nlohmann-json3-dev libprotozero-dev libsqlite3-dev")
if(CMAKE_HOST_APPLE)
  set(install_line "brew install cli11 fmt nlohmann-json protozero")
endif()

# Defines `target` for a header-only library, whose `header` is installed or lies under include/ in the release.
function(torchpulse_header_library target header repository tag)
  string(MAKE_C_IDENTIFIER "${target}" name)
  find_path(${name}_INCLUDE_DIR "${header}")
  set(folder "${${name}_INCLUDE_DIR}")
  if(NOT folder)
    set(release "${CMAKE_BINARY_DIR}/_deps/${name}")
    if(NOT EXISTS "${release}/include/${header}")
      file(REMOVE_RECURSE "${release}")
      execute_process(
        COMMAND git -c advice.detachedHead=false clone --quiet --depth 1 --branch ${tag}
                https://github.com/${repository} "${release}"
        RESULT_VARIABLE failed ERROR_QUIET TIMEOUT 300)
      if(failed)
        message(FATAL_ERROR "${repository} is not installed and cannot be fetched. Run:\n  ${install_line}")
      endif()
    endif()
    set(folder "${release}/include")
  endif()
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} SYSTEM INTERFACE "${folder}")
endfunction()

# The releases that Homebrew has, so that a Mac builds against the same ones either way.
torchpulse_header_library(CLI11::CLI11 CLI/CLI.hpp CLIUtils/CLI11 v2.7.2)
torchpulse_header_library(torchpulse::fmt fmt/format.h fmtlib/fmt 12.2.0)
torchpulse_header_library(torchpulse::json nlohmann/json.hpp nlohmann/json v3.12.0)
torchpulse_header_library(torchpulse::protozero protozero/pbf_writer.hpp mapbox/protozero v1.8.2)

if(APPLE)
  # The one that macOS ships. A search could find conda's, which the installed program would not find again.
  add_library(SQLite::SQLite3 INTERFACE IMPORTED GLOBAL)
  target_link_libraries(SQLite::SQLite3 INTERFACE sqlite3)
else()
  # The static library, where there is one, keeps the wheel self-contained.
  find_library(SQLite3_LIBRARY NAMES libsqlite3.a sqlite3)
  find_package(SQLite3 QUIET)
  if(NOT TARGET SQLite::SQLite3)
    message(FATAL_ERROR "SQLite's headers are not installed. Run:\n  ${install_line}")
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
