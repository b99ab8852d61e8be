// Where Apple's libraries are.
#pragma once

namespace torchpulse::apple {

// Names a folder that stands in for / in the paths below.
constexpr const char* kRootVariable = "TORCHPULSE_APPLE_ROOT";

constexpr const char* kCoreFoundationPath = "/System/Library/Frameworks/CoreFoundation.framework/CoreFoundation";
constexpr const char* kIoKitPath = "/System/Library/Frameworks/IOKit.framework/IOKit";
constexpr const char* kMetalPath = "/System/Library/Frameworks/Metal.framework/Metal";
constexpr const char* kIoReportPath = "/usr/lib/libIOReport.dylib";
constexpr const char* kObjcPath = "/usr/lib/libobjc.A.dylib";
constexpr const char* kSystemPath = "/usr/lib/libSystem.B.dylib";

}  // namespace torchpulse::apple
