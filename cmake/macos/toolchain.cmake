# macOS arm64 from Linux. scripts/cross-macos fills the folder that TORCHPULSE_MACOS_TOOLS names.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_CXX_COMPILER "$ENV{TORCHPULSE_MACOS_TOOLS}/zig/ziglang/zig" c++ -target aarch64-macos.13.0)
set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_CURRENT_LIST_DIR}/check-older-libcxx")
set(CMAKE_USER_MAKE_RULES_OVERRIDE "${CMAKE_CURRENT_LIST_DIR}/rules.cmake")
set(CMAKE_FIND_ROOT_PATH "$ENV{TORCHPULSE_MACOS_TOOLS}/root")
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
link_directories("$ENV{TORCHPULSE_MACOS_TOOLS}/root/usr/lib") # as a Mac's linker searches the SDK
