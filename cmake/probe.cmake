# The extension module, and the Python package around it in the build folder.
torchpulse_sources(probe_sources src/probe)

add_library(torchpulse_probe MODULE ${probe_sources})
target_link_libraries(torchpulse_probe PRIVATE torchpulse_loops torchpulse_trace)
target_include_directories(torchpulse_probe SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_definitions(torchpulse_probe PRIVATE Py_LIMITED_API=0x030A0000)
# It runs inside the user's step, so it is optimised in every build type.
target_compile_options(torchpulse_probe PRIVATE -O2 $<$<PLATFORM_ID:Linux>:-fno-plt>)
target_compile_options(torchpulse_loops PRIVATE -O2)
target_compile_options(torchpulse_trace PRIVATE -O2)
set_target_properties(torchpulse_probe PROPERTIES OUTPUT_NAME _probe PREFIX "" SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY python/torchpulse)
torchpulse_self_contained(torchpulse_probe)
if(APPLE)
  target_link_options(torchpulse_probe PRIVATE LINKER:-undefined,dynamic_lookup)
endif()
install(TARGETS torchpulse_probe LIBRARY DESTINATION torchpulse)

file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/python/torchpulse")
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/python/torchpulse/*")
list(FILTER entries EXCLUDE REGEX "__pycache__")
foreach(entry ${entries})
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${entry}" "${PROJECT_BINARY_DIR}/${entry}" SYMBOLIC)
endforeach()
