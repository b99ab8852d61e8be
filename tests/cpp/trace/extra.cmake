set_target_properties(trace_test PROPERTIES LINK_LIBRARIES "torchpulse_trace;GTest::gmock;GTest::gtest_main")

# No script loads a sanitized probe, and optimising takes most of its time to compile.
if(TORCHPULSE_SANITIZE)
  target_compile_options(torchpulse_trace PRIVATE -O0)
endif()
