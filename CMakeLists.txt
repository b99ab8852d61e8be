cmake_minimum_required(VERSION 3.24)
project(torchpulse VERSION 0.1.0 LANGUAGES CXX)

option(TORCHPULSE_TESTS "Build the C++ tests" OFF)
option(TORCHPULSE_BENCHMARKS "Build the C++ benchmarks" OFF)
option(TORCHPULSE_WERROR "Treat warnings as errors" OFF)
set(TORCHPULSE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")
# One translation unit per folder: the JSON and format templates are compiled once for each, not once per file.
option(CMAKE_UNITY_BUILD "Compile each library as one translation unit" ON)
option(TORCHPULSE_PRECOMPILE "Precompile the headers of libraries, which makes a build without unity quick" OFF)

set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

# Each folder, with those that it may include besides base. scripts/check_layers.py holds the sources to this.
torchpulse_library(base)
torchpulse_library(wire)
torchpulse_library(sensors base)
torchpulse_library(store base)
torchpulse_library(knowledge base)
torchpulse_library(launch base)
torchpulse_library(loops wire)
torchpulse_library(steps loops wire store)
torchpulse_library(record steps loops wire store knowledge sensors launch)
torchpulse_library(analysis store knowledge)
torchpulse_library(tune record analysis launch knowledge store sensors)
torchpulse_library(check launch knowledge)
torchpulse_library(bench launch knowledge sensors)
torchpulse_library(doctor launch knowledge sensors)
torchpulse_library(present analysis tune check bench doctor knowledge store sensors)
target_link_libraries(torchpulse_base PUBLIC torchpulse_headers)
target_link_libraries(torchpulse_store PRIVATE SQLite::SQLite3)

# The build folder is a working installation: bin/torchpulse beside python/torchpulse.
torchpulse_sources(cli_sources src/cli)
add_executable(torchpulse ${cli_sources})
target_link_libraries(torchpulse PRIVATE torchpulse_present CLI11::CLI11)
set_target_properties(torchpulse PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin)
torchpulse_self_contained(torchpulse)

# These never see a million steps, and compile in half the time.
foreach(target torchpulse torchpulse_tune torchpulse_check torchpulse_bench torchpulse_doctor torchpulse_launch
               torchpulse_sensors)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

include(cmake/probe.cmake)

if(SKBUILD)
  install(TARGETS torchpulse RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}")
endif()

if(TORCHPULSE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
if(TORCHPULSE_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
