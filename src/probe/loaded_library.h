// The functions of a library that the script's process has loaded. The probe never loads one itself.
#pragma once

#include <dlfcn.h>

#include <string>

namespace torchpulse::probe {

class LoadedLibrary {
 public:
  explicit LoadedLibrary(const std::string& path)
      : handle_(path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {}

  // False if it is not loaded, or has no such function.
  template <class Function>
  bool find(Function& function, const char* name) const {
    function = handle_ ? reinterpret_cast<Function>(dlsym(handle_, name)) : nullptr;
    return function != nullptr;
  }

 private:
  void* handle_;
};

}  // namespace torchpulse::probe
