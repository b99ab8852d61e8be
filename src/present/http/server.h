// A server for GET and HEAD, one request to a connection, on one thread.
//
// It is our own because the executable must need no library but the system's, build offline from a distribution's
// packages, and cross-compile for macOS. Debian's cpp-httplib, CivetWeb and libmicrohttpd are compiled libraries,
// which bring a TLS library with them or cannot be cross-linked; the header-only servers bring Asio or Boost.
#pragma once

#include <functional>
#include <list>
#include <string>

#include "base/clock.h"
#include "present/http/listener.h"

namespace torchpulse::http {

struct Request {
  std::string path, query;  // before and after the question mark; not decoded
  std::string host;         // the Host header in lower case; empty unless there is exactly one
};

struct Response {
  int status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
};

struct HttpLimits {
  size_t request_bytes = 16 * 1024;
  size_t clients = 128;                // one more takes the place of the oldest
  int64_t lifetime_ns = 10 * kSecond;  // of a connection
};

// No client can hold up another: nothing blocks, and each has a bounded buffer and a bounded time.
// The program must ignore SIGPIPE.
class HttpServer {
 public:
  using Handler = std::function<Response(const Request&)>;

  HttpServer(Fd listener, Handler handler, HttpLimits limits = {});

  // Waits until there is something to do, and does it.
  void serve_ready();

 private:
  enum class Stage { reading, writing, draining };
  struct Client {
    Fd socket;
    int64_t deadline_ns = 0;
    Stage stage = Stage::reading;
    std::string buffer;  // the request so far, then the response
    size_t sent = 0;
  };

  void accept_client();
  // Each returns false when the connection is over.
  bool receive(Client& client) const;
  static bool transmit(Client& client);
  std::string answer(std::string_view request) const;

  Fd listener_;
  Handler handler_;
  HttpLimits limits_;
  std::list<Client> clients_;  // the oldest first
};

}  // namespace torchpulse::http
