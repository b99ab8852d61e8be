// Apple's libraries, opened at run time. The build needs no SDK, and the tests put stand-ins in their place.
#pragma once

#include <stdexcept>
#include <string>

#include "base/apple_paths.h"

namespace torchpulse::apple {

// A source cannot be read. The text becomes the reason shown for its readings.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// It stays loaded for the life of the process. Both calls throw Unavailable.
class Library {
 public:
  // Converts to the type of the pointer that it initialises.
  struct Symbol {
    template <typename T>
    operator T*() const {
      return reinterpret_cast<T*>(address);
    }
    void* address;
  };

  explicit Library(const char* path);
  Symbol operator[](const char* name) const;

 private:
  void* handle_;
};

}  // namespace torchpulse::apple
