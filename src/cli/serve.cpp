#include <fmt/format.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "cli/verbs.h"
#include "present/http/server.h"
#include "present/prometheus/metrics.h"
#include "present/top/live_scene.h"

namespace torchpulse {
namespace prometheus {
namespace {

constexpr const char* kDefaultAddress = "127.0.0.1:19855";
// Long enough for a few scrapes to see how a run ended.
constexpr int64_t kEndedRunsLinger = 300 * kSecond;

// The latest metrics. They are gathered once a second whoever asks, so a scrape waits for no sensor and no run's
// file, and any number of scrapes cost the training nothing.
class LatestMetrics {
 public:
  LatestMetrics() : text_(exporter_.render(live_.settle())), thread_([this] { keep_fresh(); }) {}
  LatestMetrics(const LatestMetrics&) = delete;
  LatestMetrics& operator=(const LatestMetrics&) = delete;
  ~LatestMetrics() {
    stopping_ = true;
    thread_.join();
  }

  std::string text() {
    const std::lock_guard lock(mutex_);
    return text_;
  }

 private:
  void keep_fresh() {
    while (!stopping_) {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      std::string text = exporter_.render(live_.update());
      const std::lock_guard lock(mutex_);
      text_ = std::move(text);
    }
  }

  top::LiveScene live_{kEndedRunsLinger};
  Exporter exporter_;
  std::mutex mutex_;
  std::string text_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace
}  // namespace prometheus

int serve_verb(Arguments& arguments) {
  using namespace http;
  using namespace prometheus;
  std::string address = kDefaultAddress;
  arguments.option("--listen", "HOST:PORT", address,
                   fmt::format("Where to listen (default: {}); port 0 takes any free one", kDefaultAddress));
  arguments.parse();

  // Being stopped is how it ends, and there is nothing to save.
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { _exit(0); });
  std::signal(SIGPIPE, SIG_IGN);
  ServerSocket listener = listen_on(address);
  LatestMetrics metrics;
  fmt::print(stderr, "torchpulse: serving http://{}/metrics\n", listener.address);
  if (!listener.loopback) fmt::print(stderr, "torchpulse: anyone who can reach this address can read the metrics\n");

  HttpServer server(std::move(listener.socket), [&metrics](const http::Request& request) -> Response {
    if (request.path == "/metrics") return {200, metrics.text(), "text/plain; version=0.0.4; charset=utf-8"};
    return {request.path == "/" ? 200 : 404, "torchpulse serves its metrics at /metrics\n"};
  });
  while (true) server.serve_ready();
}

}  // namespace torchpulse
