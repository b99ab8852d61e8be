#include "store/catalog.h"

#include <gmock/gmock.h>

#include <chrono>
#include <cstdlib>

namespace torchpulse {
namespace {

TEST(LiveRun, OutlastsTheCleaningOfTheTemporaryFolder) {
  const TemporaryFolder folder;
  const fs::path registry = folder.path() / "live";
  setenv("TORCHPULSE_LIVE_FOLDER", registry.c_str(), 1);
  {
    LiveRun run("/runs/long");
    const fs::path entry = fs::directory_iterator(registry)->path();
    const auto made = fs::last_write_time(entry);
    fs::last_write_time(entry, made - std::chrono::hours(72));
    run.refresh();
    EXPECT_TRUE(fs::last_write_time(entry) > made - std::chrono::hours(1));

    fs::remove_all(registry);
    run.refresh();
    EXPECT_THAT(live_runs(), testing::ElementsAre("/runs/long"));
  }
  EXPECT_TRUE(fs::is_empty(registry));
  unsetenv("TORCHPULSE_LIVE_FOLDER");
}

}  // namespace
}  // namespace torchpulse
