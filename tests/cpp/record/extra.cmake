# Under its real name, by which the probe finds it among the libraries that a process has loaded.
add_library(fake_cupti MODULE record/fake_cupti.cpp)
target_link_libraries(fake_cupti PRIVATE torchpulse_options)
set_target_properties(fake_cupti PROPERTIES OUTPUT_NAME cupti SUFFIX .so CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY fake_cupti)
