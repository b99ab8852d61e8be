#pragma once

#include <string>

#include "base/fd.h"

namespace torchpulse::http {

struct ServerSocket {
  Fd socket;            // does not block
  std::string address;  // as bound, in numbers: "127.0.0.1:19855", "[::1]:19855"
  bool loopback = false;
};

// "HOST:PORT", with an IPv6 host in brackets. Without a host it is loopback. Throws Error, which names
// `option` as the way to choose another address.
ServerSocket listen_on(const std::string& address, std::string_view option = "--listen");

}  // namespace torchpulse::http
