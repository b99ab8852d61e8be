#include <gmock/gmock.h>

#include <cstdlib>

#include "present/live/gate.h"
#include "present/live/site.h"
#include "present/sample_run.h"
#include "store/save.h"

namespace torchpulse::live {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Gate, AdmitsTheWholeTokenAtALoopbackName) {
  for (const char* host : {"127.0.0.1:8000", "localhost:1", "localhost", "[::1]:22"}) {
    EXPECT_EQ(admitted_path({"/abcd/runs", "", host}, "abcd"), "/runs") << host;
  }
  for (const char* host : {"", "example.test", "127.0.0.1.example.test:80", "127.0.0.11", "localhost:80@a", ":80"}) {
    EXPECT_EQ(admitted_path({"/abcd/", "", host}, "abcd"), std::nullopt) << host;
  }
  for (const char* path : {"", "/", "/abc/", "/abcde/", "/abce/", "//abcd/", "/runs/abcd"}) {
    EXPECT_EQ(admitted_path({path, "abcd", "localhost"}, "abcd"), std::nullopt) << path;
  }
  EXPECT_THAT(new_token(), testing::AllOf(testing::SizeIs(32), testing::Ne(new_token())));
}

class LiveSite : public testing::Test {
 protected:
  LiveSite() { setenv("TORCHPULSE_LIVE_FOLDER", (folder_.path() / "live").c_str(), 1); }
  ~LiveSite() override { unsetenv("TORCHPULSE_LIVE_FOLDER"); }

  fs::path save(const std::string& name, int64_t start_s) {
    torchpulse::Run run = samples::paced_run({.steps = 30});
    run.info.name = name + ".py";
    run.info.start_unix_ns = start_s * kSecond;
    fs::path folder = folder_.path() / "runs" / name;
    fs::create_directories(folder);
    save_run(run, folder);
    return folder;
  }

  http::Response get(const std::string& path, const std::string& query = "", int64_t later_ns = 3600 * kSecond) {
    return site_.respond({"/token" + path, query, "localhost"}, time_ns_ += later_ns);
  }

  static std::string between(const std::string& text, const std::string& before, char after) {
    const size_t from = text.find(before) + before.size();
    return text.substr(from, text.find(after, from) - from);
  }

  TemporaryFolder folder_;
  Site site_{{.token = "token", .runs_folder = folder_.path() / "runs"}};
  int64_t time_ns_ = 0;
};

TEST_F(LiveSite, FollowsTheLatestRunAndSendsOnlyWhatIsNew) {
  EXPECT_THAT(get("/").body, HasSubstr("No run yet"));
  save("first", 200);
  EXPECT_THAT(get("/", "", kMillisecond).body, HasSubstr("No run yet")) << "a page rests";
  const std::string shown = "shown=" + between(get("/").body, "data-edition=\"", '"');
  save("older", 100);
  EXPECT_EQ(get("/", shown).status, 204);
  save("newer", 300);
  EXPECT_THAT(get("/", shown).body, HasSubstr("<span>newer.py</span>"));
}

TEST_F(LiveSite, ListsRunsAsTextAndServesOnlyThose) {
  const fs::path folder = save("<b x>", 200);
  write_file(save("damaged", 100) / "run.db", "not a database");
  const std::string list = get("/runs").body;
  EXPECT_THAT(list, testing::AllOf(HasSubstr("&lt;b x&gt;"), Not(HasSubstr("<b x>")), HasSubstr("unreadable")));
  const std::string path = "/run/" + between(list, "href=\"/token/run/", '"');
  EXPECT_THAT(get(path).body, HasSubstr("<li>30 steps</li>"));
  EXPECT_THAT(get("/run/" + folder.string()).body, HasSubstr("No such run"));
  EXPECT_EQ(get("/other").status, 404);
  fs::remove_all(folder);
  EXPECT_THAT(get(path).body, Not(HasSubstr("<li>30 steps</li>")));
}

}  // namespace
}  // namespace torchpulse::live
