target_compile_definitions(store_test PRIVATE TORCHPULSE_TEST_PYTHON="${Python_EXECUTABLE}")
