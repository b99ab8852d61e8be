# How a folder of sources becomes a target.

add_library(torchpulse_options INTERFACE)
target_include_directories(torchpulse_options INTERFACE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_BINARY_DIR}/generated")
target_compile_definitions(torchpulse_options INTERFACE TORCHPULSE_VERSION="${PROJECT_VERSION}")
target_compile_options(torchpulse_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                       -ffunction-sections -fdata-sections $<$<BOOL:${TORCHPULSE_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC 12 sees overlapping copies inside std::string's own operator+ (its bug 105329).
  target_compile_options(torchpulse_options INTERFACE -Wno-restrict)
endif()
target_link_libraries(torchpulse_options INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
if(TORCHPULSE_SANITIZE)
  target_compile_definitions(torchpulse_options INTERFACE TORCHPULSE_SANITIZED)
  target_compile_options(torchpulse_options INTERFACE -fsanitize=${TORCHPULSE_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(torchpulse_options INTERFACE -fsanitize=${TORCHPULSE_SANITIZE})
endif()

# The sources under `folder`. A name that ends in _linux or _macos is built for that system alone.
function(torchpulse_sources result folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.cpp")
  if(APPLE)
    list(FILTER sources EXCLUDE REGEX "_linux\\.cpp$")
  else()
    list(FILTER sources EXCLUDE REGEX "_macos\\.cpp$")
  endif()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# src/<name> as the library torchpulse_<name>; the other arguments are the libraries that it may use.
# An extra.cmake in the folder can add to the target.
function(torchpulse_library name)
  torchpulse_sources(sources src/${name})
  add_library(torchpulse_${name} STATIC ${sources})
  list(TRANSFORM ARGN PREPEND torchpulse_)
  target_link_libraries(torchpulse_${name} PUBLIC torchpulse_options ${ARGN})
  file(GLOB extra CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${name}/extra.cmake")
  if(extra)
    include("${extra}")
  endif()
endfunction()

# Links `target` so that it needs only the system's C library.
function(torchpulse_self_contained target)
  if(NOT APPLE AND NOT TORCHPULSE_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections,--exclude-libs,ALL)
  endif()
endfunction()
