#include "present/http/listener.h"

#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace torchpulse::http {
namespace {

std::pair<std::string, std::string> host_and_port(const std::string& address) {
  const size_t colon = address.rfind(':');
  std::string host = colon == std::string::npos ? "" : address.substr(0, colon);
  const std::string port = colon == std::string::npos ? address : address.substr(colon + 1);
  const bool bracketed = host.size() > 2 && host.front() == '[' && host.back() == ']';
  if (bracketed) host = host.substr(1, host.size() - 2);
  const bool numeric = !port.empty() && port.size() <= 5 && port.find_first_not_of("0123456789") == std::string::npos;
  if (!numeric || std::stoi(port) > 65535 || (!bracketed && host.find_first_of(":/[]") != std::string::npos)) {
    throw Error(fmt::format("--listen needs HOST:PORT, such as 127.0.0.1:19855 or [::1]:19855, not '{}'", address));
  }
  return {host.empty() ? "127.0.0.1" : host, port};
}

ServerSocket described(Fd socket) {
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  auto* address = reinterpret_cast<sockaddr*>(&bound);
  std::array<char, 128> host{}, port{};
  getsockname(socket.get(), address, &size);
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string name = host.data();
  socket.set_nonblocking();
  return {std::move(socket), (bound.ss_family == AF_INET6 ? "[" + name + "]" : name) + ":" + port.data(),
          name.starts_with("127.") || name == "::1"};
}

}  // namespace

ServerSocket listen_on(const std::string& address, std::string_view option) {
  const auto [host, port] = host_and_port(address);
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  wanted.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), port.c_str(), &wanted, &found)) {
    throw Error(
        fmt::format("cannot find the host '{}': {}; give an address of this machine", host, gai_strerror(failure)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  // Of a name with both kinds of address, such as localhost, more clients try the IPv4 one.
  const addrinfo* chosen = found;
  for (const addrinfo* other = found; other && chosen->ai_family != AF_INET; other = other->ai_next) {
    if (other->ai_family == AF_INET) chosen = other;
  }
  Fd socket(::socket(chosen->ai_family, SOCK_STREAM, 0));
  const int yes = 1;
  if (socket && setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
      bind(socket.get(), chosen->ai_addr, chosen->ai_addrlen) == 0 && listen(socket.get(), SOMAXCONN) == 0) {
    return described(std::move(socket));
  }
  const char* remedy = errno == EADDRINUSE || errno == EACCES ? "another port" : "an address of this machine";
  const char* cause = std::strerror(errno);
  throw Error(fmt::format("cannot listen on {}: {}; choose {} with {}", address, cause, remedy, option));
}

}  // namespace torchpulse::http
