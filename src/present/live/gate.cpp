#include "present/live/gate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "base/error.h"

namespace torchpulse::live {
namespace {

bool names_loopback(std::string_view host) {
  const size_t before_port = host.find_last_not_of("0123456789");
  if (before_port != std::string_view::npos && host[before_port] == ':') host = host.substr(0, before_port);
  return host == "127.0.0.1" || host == "localhost" || host == "[::1]";
}

// Its time does not tell how much of a guess was right.
bool is_the_secret(std::string_view guess, std::string_view secret) {
  if (guess.size() != secret.size()) return false;
  int differences = 0;
  for (size_t i = 0; i < secret.size(); ++i) differences |= guess[i] ^ secret[i];
  return differences == 0;
}

}  // namespace

std::string new_token() {
  std::array<unsigned char, 16> bytes{};
  const Fd source(open("/dev/urandom", O_RDONLY));
  if (!source || read(source.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    throw Error("cannot read /dev/urandom for the page's token; write the page with --html instead");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::optional<std::string> admitted_path(const http::Request& request, std::string_view token) {
  const std::string_view path = request.path;
  if (!names_loopback(request.host) || !path.starts_with('/')) return std::nullopt;
  const size_t end = std::min(path.find('/', 1), path.size());
  if (!is_the_secret(path.substr(1, end - 1), token)) return std::nullopt;
  return std::string(path.substr(end));
}

}  // namespace torchpulse::live
