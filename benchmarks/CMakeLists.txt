find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS "*_benchmark.cpp")
foreach(source ${sources})
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE torchpulse_present benchmark::benchmark_main)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests/cpp")
endforeach()

# It measures the executable from outside, and has a main() of its own.
add_executable(large_runs large_runs.cpp)
target_link_libraries(large_runs PRIVATE torchpulse_store)
target_include_directories(large_runs PRIVATE "${PROJECT_SOURCE_DIR}/tests/cpp")
target_compile_definitions(large_runs PRIVATE TORCHPULSE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
