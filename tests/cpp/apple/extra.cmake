set_property(TARGET apple_test PROPERTY LINK_LIBRARIES torchpulse_sensors GTest::gmock GTest::gtest_main)

# One library that plays all of Apple's, under their paths in build/stand_in_mac. A Mac has the real ones.
if(NOT APPLE)
  set(here "${CMAKE_CURRENT_LIST_DIR}/stand_in")
  add_library(apple_stand_in SHARED "${here}/objects.cpp" "${here}/core_foundation.cpp" "${here}/iokit.cpp"
              "${here}/ioreport.cpp" "${here}/activity.cpp" "${here}/system.cpp" "${here}/metal.cpp")
  # The product calls these with its own opaque pointer types. Linked last, so that the flag comes last.
  add_library(apple_opaque_calls INTERFACE)
  target_compile_options(apple_opaque_calls INTERFACE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  target_link_libraries(apple_stand_in PRIVATE torchpulse_options apple_opaque_calls)
  target_include_directories(apple_stand_in PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  set_target_properties(apple_stand_in PROPERTIES CXX_VISIBILITY_PRESET default)

  set(root "${PROJECT_BINARY_DIR}/stand_in_mac")
  foreach(library usr/lib/libIOReport.dylib usr/lib/libobjc.A.dylib usr/lib/libSystem.B.dylib
          System/Library/Frameworks/CoreFoundation.framework/CoreFoundation
          System/Library/Frameworks/IOKit.framework/IOKit System/Library/Frameworks/Metal.framework/Metal)
    get_filename_component(parent "${root}/${library}" DIRECTORY)
    file(MAKE_DIRECTORY "${parent}")
    file(CREATE_LINK "${CMAKE_CURRENT_BINARY_DIR}/libapple_stand_in.so" "${root}/${library}" SYMBOLIC)
  endforeach()

  # The sensor process without the rest of the product, which the sanitizer build would have to compile.
  add_executable(apple_sensor_process "${here}/sensor_main.cpp")
  target_link_libraries(apple_sensor_process PRIVATE torchpulse_sensors)

  target_sources(apple_test PRIVATE "${here}/fetch_test.cpp" "${here}/live_test.cpp")
  target_link_libraries(apple_test PRIVATE apple_stand_in)
  add_dependencies(apple_test apple_sensor_process)
endif()
