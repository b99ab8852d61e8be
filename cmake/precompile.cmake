# TORCHPULSE_PRECOMPILE: the libraries' headers are compiled once for the product and once for the tests.

# `targets` share the precompiled header of `owner`, which needs the same code generation options as theirs.
function(torchpulse_reuse_headers owner)
  foreach(target ${ARGN})
    target_precompile_headers(${target} REUSE_FROM ${owner})
    target_link_libraries(${target} PRIVATE torchpulse_precompiled)
    # An executable would be compiled with -fPIE, and a library is compiled with -fPIC.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endforeach()
endfunction()

set(common_headers "${CMAKE_CURRENT_LIST_DIR}/precompile/libraries.h")
add_library(torchpulse_precompiled STATIC cmake/precompile/libraries.cpp)
target_link_libraries(torchpulse_precompiled PUBLIC torchpulse_options torchpulse_headers)
target_precompile_headers(torchpulse_precompiled PRIVATE "${common_headers}")

# What runs inside the user's step uses none of these libraries.
get_property(product DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
list(FILTER product EXCLUDE REGEX "_(headers|options|precompiled|wire|loops|trace|probe)$")
torchpulse_reuse_headers(torchpulse_precompiled ${product})

if(TORCHPULSE_TESTS)
  find_package(GTest REQUIRED)
  file(CONFIGURE OUTPUT generated/empty.cpp CONTENT "")
  add_library(torchpulse_precompiled_tests OBJECT "${PROJECT_BINARY_DIR}/generated/empty.cpp")
  target_link_libraries(torchpulse_precompiled_tests PRIVATE torchpulse_precompiled GTest::gmock)
  target_precompile_headers(torchpulse_precompiled_tests PRIVATE "${common_headers}" <gmock/gmock.h>)

  get_property(tests DIRECTORY tests/cpp PROPERTY BUILDSYSTEM_TARGETS)
  list(FILTER tests INCLUDE REGEX "_test$")
  torchpulse_reuse_headers(torchpulse_precompiled_tests ${tests})
endif()
