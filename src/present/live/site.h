// The pages of `report --live`:
//
//   /TOKEN/         the run that was named, or else whichever is the latest
//   /TOKEN/runs     the list of runs
//   /TOKEN/run/ID   one of those
#pragma once

#include "present/http/server.h"
#include "present/live/run_list.h"
#include "present/live/run_shelf.h"
#include "store/run.h"

namespace torchpulse::live {

class Site {
 public:
  struct Options {
    std::string token;
    fs::path runs_folder;
    std::vector<fs::path> named;     // a run, or the nodes of one
    std::function<Run(Run)> narrow;  // what to show of the first page's run; may be empty
  };

  explicit Site(Options options);

  // A page is made only when asked for, and rests for many times what it took. So it takes little from the training.
  http::Response respond(const http::Request& request, int64_t time_ns);

 private:
  struct Content {
    std::string title;
    html::Html body;
    std::string stamp;  // of the files of a run that has ended: it holds for as long as they stay the same
  };
  struct Page {
    Content content;
    std::string edition;
    int64_t due_ns = 0;
  };

  // Each returns nothing if `before` still holds.
  std::optional<Content> content_at(const std::string& path, const Content& before);
  std::optional<Content> run_content(const std::vector<fs::path>& folders, bool narrowed, const Content& before) const;

  Options options_;
  RunShelf shelf_;
  RunList list_;
  std::map<std::string, Page> pages_;  // by path
};

}  // namespace torchpulse::live
