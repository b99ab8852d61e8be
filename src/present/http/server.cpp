#include "present/http/server.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include "base/text.h"

namespace torchpulse::http {
namespace {

const char* status_phrase(int status) {
  switch (status) {
    case 200:
      return "OK";
    case 204:
      return "No Content";
    case 403:
      return "Forbidden";
    case 404:
      return "Not Found";
    case 405:
      return "Method Not Allowed";
    case 431:
      return "Request Header Fields Too Large";
    default:
      return "Bad Request";
  }
}

std::string serialized(const Response& response, bool with_body = true) {
  return fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n"
      "Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\nX-Frame-Options: DENY\r\n"
      "X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n{}",
      response.status, status_phrase(response.status), response.content_type, response.body.size(),
      with_body ? std::string_view(response.body) : "");
}

std::string refusal(int status) { return serialized({status, std::string(status_phrase(status)) + "\n"}); }

std::string host_header(std::string_view request) {
  constexpr std::string_view kName = "host:";
  std::vector<std::string> hosts;
  for (const std::string& line : split(lower_case(request), '\n')) {
    if (line.empty() || line == "\r") break;
    if (!line.starts_with(kName)) continue;
    const size_t first = std::min(line.find_first_not_of(" \t\r", kName.size()), line.size());
    hosts.push_back(line.substr(first, line.find_last_not_of(" \t\r") + 1 - first));
  }
  return hosts.size() == 1 ? hosts.front() : "";
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

HttpServer::HttpServer(Fd listener, Handler handler, HttpLimits limits)
    : listener_(std::move(listener)), handler_(std::move(handler)), limits_(limits) {}

void HttpServer::serve_ready() {
  std::vector<pollfd> watched = {{listener_.get(), POLLIN, 0}};
  for (const Client& client : clients_) {
    watched.push_back({client.socket.get(), static_cast<short>(client.stage == Stage::writing ? POLLOUT : POLLIN), 0});
  }
  const int64_t wait_ms =
      clients_.empty() ? -1 : std::max<int64_t>(clients_.front().deadline_ns - now_ns(), 0) / kMillisecond + 1;
  poll(watched.data(), static_cast<nfds_t>(watched.size()), static_cast<int>(wait_ms));

  auto state = watched.begin() + 1;
  for (auto client = clients_.begin(); client != clients_.end(); ++state) {
    const bool open = !state->revents || (client->stage == Stage::writing ? transmit(*client) : receive(*client));
    client = open && now_ns() < client->deadline_ns ? std::next(client) : clients_.erase(client);
  }
  if (watched.front().revents) accept_client();
}

void HttpServer::accept_client() {
  Fd socket(accept(listener_.get(), nullptr, nullptr));
  const bool out_of_files = !socket && (errno == EMFILE || errno == ENFILE);
  if (out_of_files && clients_.empty()) poll(nullptr, 0, 100);  // rather than spin
  if (!clients_.empty() && (out_of_files || (socket && clients_.size() >= limits_.clients))) clients_.pop_front();
  if (!socket) return;
  socket.set_nonblocking();
  clients_.push_back({std::move(socket), now_ns() + limits_.lifetime_ns});
}

bool HttpServer::receive(Client& client) const {
  std::array<char, 4096> bytes;
  const ssize_t count = recv(client.socket.get(), bytes.data(), bytes.size(), 0);
  if (count <= 0) return count < 0 && would_block();
  if (client.stage == Stage::draining) return true;
  std::string& request = client.buffer;
  request.append(bytes.data(), static_cast<size_t>(count));
  const size_t end = std::min(request.find("\n\r\n"), request.find("\n\n"));
  const bool too_large = std::min(end, request.size()) > limits_.request_bytes;
  if (!too_large && end == std::string::npos) return true;
  client.buffer = too_large ? refusal(431) : answer(request);
  client.stage = Stage::writing;
  return transmit(client);
}

bool HttpServer::transmit(Client& client) {
  const ssize_t count =
      send(client.socket.get(), client.buffer.data() + client.sent, client.buffer.size() - client.sent, 0);
  if (count < 0) return would_block();
  client.sent += static_cast<size_t>(count);
  if (client.sent < client.buffer.size()) return true;
  // Closing with some of the request unread would reset the connection, and the response could be lost.
  shutdown(client.socket.get(), SHUT_WR);
  client.stage = Stage::draining;
  client.buffer = std::string();
  return true;
}

std::string HttpServer::answer(std::string_view request) const {
  const std::vector<std::string> words = split(request.substr(0, request.find_first_of("\r\n")), ' ');
  if (words.size() != 3 || !words[1].starts_with('/') || !words[2].starts_with("HTTP/1.")) return refusal(400);
  if (words[0] != "GET" && words[0] != "HEAD") return refusal(405);
  const std::string& target = words[1];
  const size_t mark = target.find('?');
  const std::string query = mark == std::string::npos ? "" : target.substr(mark + 1);
  return serialized(handler_({target.substr(0, mark), query, host_header(request)}), words[0] == "GET");
}

}  // namespace torchpulse::http
