#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "base/units.h"
#include "present/http/server.h"

namespace torchpulse::http {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

class Http : public testing::Test {
 protected:
  void start(HttpLimits limits = {.lifetime_ns = 600 * kSecond}) {
    std::signal(SIGPIPE, SIG_IGN);
    ServerSocket listener = listen_on("127.0.0.1:0");
    port_ = static_cast<uint16_t>(std::stoi(listener.address.substr(listener.address.find(':') + 1)));
    server_.emplace(std::move(listener.socket), echo_path, limits);
    thread_ = std::thread([this] {
      while (!stopping_) server_->serve_ready();
    });
  }

  void TearDown() override {
    stopping_ = true;
    send("");
    thread_.join();
  }

  static Response echo_path(const Request& request) {
    if (request.path == "/rest") return {200, request.query + " at " + request.host};
    return {200, request.path == "/large" ? std::string(16 * kMiB, 'x') : request.path};
  }

  Fd send(std::string_view request) const {
    Fd client(socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(port_);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    const timeval patience{30, 0};
    setsockopt(client.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    EXPECT_EQ(connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
    write_all(client.get(), request);
    return client;
  }

  // All that arrives until the server closes.
  static std::string response(const Fd& client) {
    std::string text, buffer(65536, '\0');
    ssize_t count = 0;
    while ((count = read(client.get(), buffer.data(), buffer.size())) > 0) text.append(buffer, 0, count);
    EXPECT_EQ(count, 0);
    return text;
  }

  std::string ask(std::string_view request) const { return response(send(request)); }

  std::optional<HttpServer> server_;
  uint16_t port_ = 0;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

TEST_F(Http, AnswersGetAndHeadAndRefusesTheRest) {
  start();
  EXPECT_THAT(ask("GET /a?b=c HTTP/1.1\r\nHost: h\r\n\r\n"), AllOf(StartsWith("HTTP/1.1 200"), EndsWith("\r\n\r\n/a")));
  EXPECT_THAT(ask("GET /a HTTP/1.0\n\n"), EndsWith("/a"));
  EXPECT_THAT(ask("HEAD /abc HTTP/1.1\r\n\r\n"), AllOf(HasSubstr("Content-Length: 4\r\n"), EndsWith("\r\n\r\n")));
  EXPECT_THAT(ask("POST /a HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc"), StartsWith("HTTP/1.1 405"));
  for (const char* nonsense : {"\n\n", "GET\r\n\r\n", "GET a HTTP/1.1\r\n\r\n", "GET / SMTP\r\n\r\n"}) {
    EXPECT_THAT(ask(nonsense), StartsWith("HTTP/1.1 400")) << nonsense;
  }
}

TEST_F(Http, GivesTheQueryAndTheOneHost) {
  start();
  EXPECT_THAT(ask("GET /rest?a=b HTTP/1.1\r\nX-Host: x\r\nhOST:  Name:1 \r\n\r\n"), EndsWith("\na=b at name:1"));
  for (const char* headers : {"", "Host:\r\n", "Host: a\r\nHost: b\r\n", "\r\nHost: in-the-body\r\n"}) {
    EXPECT_THAT(ask(std::string("GET /rest HTTP/1.1\r\n") + headers + "\r\n"), EndsWith("\n at ")) << headers;
  }
}

TEST_F(Http, StalledClientsHoldUpNobody) {
  start();
  const Fd silent = send(""), halfway = send("GET /late HT"), deaf = send("GET /large HTTP/1.1\r\n\r\n");
  send("GET /large HTTP/1.1\r\n\r\n");  // and hangs up
  EXPECT_THAT(ask("GET /a HTTP/1.1\r\n\r\n"), EndsWith("/a"));
  write_all(halfway.get(), "TP/1.1\r\n\r\n");
  EXPECT_THAT(response(halfway), EndsWith("/late"));
  EXPECT_GT(std::ssize(response(deaf)), 16 * kMiB);
}

TEST_F(Http, AnOversizedRequestIsRefused) {
  start();
  EXPECT_THAT(ask("GET / HTTP/1.1\r\nCookie: " + std::string(4 * kMiB, 'x')), StartsWith("HTTP/1.1 431"));
  EXPECT_THAT(ask("GET /a HTTP/1.1\r\n\r\n"), EndsWith("/a"));
}

TEST_F(Http, TheOldestClientMakesRoom) {
  start({.clients = 2, .lifetime_ns = 600 * kSecond});
  const Fd oldest = send(""), second = send("");
  EXPECT_THAT(ask("GET /a HTTP/1.1\r\n\r\n"), EndsWith("/a"));
  EXPECT_EQ(response(oldest), "");
}

TEST_F(Http, ASilentClientIsDroppedInTime) {
  start({.lifetime_ns = 50 * kMillisecond});
  EXPECT_EQ(ask(""), "");
}

TEST(Listen, IsOnLoopbackUnlessToldOtherwise) {
  for (const char* address : {":0", "0", "localhost:0"}) {
    const ServerSocket listener = listen_on(address);
    EXPECT_THAT(listener.address, StartsWith("127.0.0.1:"));
    EXPECT_TRUE(listener.loopback);
  }
}

TEST(Listen, NamesWhatIsWrong) {
  for (const char* address :
       {"localhost", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:-1", "::1", "http://localhost:1"}) {
    EXPECT_THAT([address] { listen_on(address); }, ThrowsMessage<Error>(HasSubstr("needs HOST:PORT"))) << address;
  }
  const ServerSocket first = listen_on(":0");
  EXPECT_THAT([&first] { listen_on(first.address); }, ThrowsMessage<Error>(HasSubstr("choose another port")));
}

}  // namespace
}  // namespace torchpulse::http
