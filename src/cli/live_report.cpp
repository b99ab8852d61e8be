#include "cli/live_report.h"

#include <fmt/format.h>

#include <csignal>

#include "present/live/gate.h"
#include "present/live/site.h"
#include "store/catalog.h"
#include "store/reader.h"

namespace torchpulse {

void serve_live_report(const std::vector<std::string>& names, double port, const SegmentOption& segment) {
  if (port != std::floor(port)) throw Error("--port takes a whole number, such as 8000");
  live::Site::Options options{.token = live::new_token(), .runs_folder = kRunsFolder};
  options.narrow = [&segment](Run run) { return segment.apply(std::move(run)); };
  for (const std::string& name : names) options.named.push_back(resolve_run(name));
  // A mistyped name is told here, and not on the page.
  if (!names.empty()) load_runs(options.named, {.last_steps = 1});

  // Being stopped is how it ends, and there is nothing to save.
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { _exit(0); });
  std::signal(SIGPIPE, SIG_IGN);
  http::ServerSocket listener = http::listen_on(fmt::format("127.0.0.1:{:.0f}", port), "--port");
  fmt::print(stderr, "torchpulse: the report is at http://{}/{}/ until you press Ctrl-C\n", listener.address,
             options.token);
  live::Site site(std::move(options));
  // The page of a run with millions of steps takes seconds to make.
  http::HttpServer server(std::move(listener.socket),
                          [&site](const http::Request& request) { return site.respond(request, now_ns()); },
                          {.lifetime_ns = 120 * kSecond});
  while (true) server.serve_ready();
}

}  // namespace torchpulse
