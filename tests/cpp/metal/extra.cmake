# CI also builds it under ThreadSanitizer, so it takes the hook's source and no library of the product.
set_target_properties(metal_test PROPERTIES LINK_LIBRARIES "torchpulse_options;GTest::gmock;GTest::gtest_main")

# On a Mac there is no stand-in, and tests/mac tries the real driver.
if(NOT APPLE)
  target_sources(metal_test PRIVATE "${PROJECT_SOURCE_DIR}/src/trace/metal_hook.cpp")
  target_link_libraries(metal_test PRIVATE apple_stand_in)
  target_compile_definitions(metal_test PRIVATE STAND_IN_MAC="${PROJECT_BINARY_DIR}/stand_in_mac")
endif()
