#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "launch/caches.h"
#include "launch/changes.h"
#include "launch/mount_table.h"
#include "launch/obstacle.h"
#include "launch/paths.h"
#include "launch/seatbelt_profile.h"

namespace torchpulse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

void plant(const fs::path& folder, std::initializer_list<const char*> files) {
  for (const char* file : files) {
    fs::create_directories((folder / file).parent_path());
    write_file(folder / file, "text");
  }
}

TEST(MountTable, KeepsTheTopMountAndFindsThoseDirectlyBelow) {
  const MountTable table = parse_mount_table(
      "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
      "2 1 0:2 / /data rw shared:4 master:2 - autofs map rw\n"
      "3 2 0:3 / /data rw - nfs server:/data rw\n"
      "4 3 0:4 / /data/my\\040disk rw - tmpfs none rw\n"
      "5 1 0:5 / /data-old rw - xfs /dev/sdb rw\n"
      "cut off");
  EXPECT_EQ(table.at("/data"), "nfs");
  EXPECT_EQ(mounts_directly_below(table, "/"), (std::vector<fs::path>{"/data", "/data-old"}));
  EXPECT_EQ(mounts_directly_below(table, "/data"), std::vector<fs::path>{"/data/my disk"});
  EXPECT_TRUE(mounts_directly_below(table, "/dat").empty());
}

TEST(SeatbeltProfile, DeniesWritesBeforeItAllowsSomeAndKeepsPathsText) {
  EXPECT_EQ(seatbelt_profile({R"(/a") (allow default) \)"}), R"((version 1)
(allow default)
(deny file-write*)
(allow file-write* (subpath "/dev"))
(allow file-write* (subpath "/a\") (allow default) \\"))
)");
}

std::optional<std::string> obstacle_at(ProtectionLevel level, const std::string& output) {
  return find_obstacle({.level = level}, output, {"out", "cache-1.arrow"});
}

std::string raised(const std::string& exception) {
  return "Traceback (most recent call last):\n  File \"out/train.py\", line 1\n    main()\n" + exception + '\n';
}

TEST(Obstacle, IsWhatThisLevelDoes) {
  const std::string denied = raised("PermissionError: [Errno 13] Permission denied");
  EXPECT_THAT(obstacle_at(ProtectionLevel::landlock, denied), Optional(HasSubstr("Landlock")));
  EXPECT_THAT(obstacle_at(ProtectionLevel::seatbelt, "sh: log: Operation not permitted"),
              Optional(HasSubstr("Seatbelt")));
  EXPECT_FALSE(obstacle_at(ProtectionLevel::mounts, denied));
  EXPECT_FALSE(obstacle_at(ProtectionLevel::none, denied));
  EXPECT_THAT(obstacle_at(ProtectionLevel::mounts, raised("OSError: Read-only file system")),
              Optional(HasSubstr("mounts")));
  EXPECT_THAT(obstacle_at(ProtectionLevel::mounts, raised("OSError: No space left on device")),
              Optional(HasSubstr("TMPDIR")));
  EXPECT_THAT(obstacle_at(ProtectionLevel::none, raised("FileNotFoundError: 'ds/cache-1.arrow'")),
              Optional(HasSubstr("cache-1.arrow")));
}

TEST(Obstacle, IsNotTheScriptsOwnFailure) {
  for (const char* exception : {"FileNotFoundError: 'layout.json'", "KeyError: 'out'",
                                "OSError: Unable to open file (errno = 2, 'No such file or directory')",
                                "RuntimeError: unable to write to file </torch_1_2>: No space left on device (28)"}) {
    EXPECT_FALSE(obstacle_at(ProtectionLevel::landlock, "git: Permission denied\n" + raised(exception))) << exception;
  }
}

TEST(Obstacle, IsAContainerOrSudoButNotSharedMemory) {
  EXPECT_THAT(obstacle_at(ProtectionLevel::mounts, "bwrap: No permissions to create new namespace"),
              Optional(HasSubstr("container")));
  EXPECT_FALSE(obstacle_at(ProtectionLevel::none, "bwrap: No permissions to create new namespace"));
  EXPECT_TRUE(obstacle_at(ProtectionLevel::mounts, "rm: cannot remove '/dev/shm/data': Device or resource busy"));
  EXPECT_FALSE(obstacle_at(ProtectionLevel::landlock, "unable to open shared memory object: Permission denied"));
}

TEST(Obstacle, IsACacheThatCannotBeRemoved) {
  const Protection protection{.level = ProtectionLevel::mounts, .caches = {.folders = {"/tmp/torchinductor_me"}}};
  EXPECT_THAT(find_obstacle(protection, "rm: cannot remove '/tmp/torchinductor_me': Device or resource busy", {}),
              Optional(HasSubstr("trials share the cache /tmp/torchinductor_me")));
  EXPECT_FALSE(find_obstacle(protection, "Permission denied: '/tmp/torchinductor_me/a.py'", {}));
}

TEST(Obstacle, IsNotANameOnAnotherLine) {
  EXPECT_FALSE(obstacle_at(ProtectionLevel::landlock, "saving to out\ntrain.sh: line 4: srun: command not found\n"));
}

TEST(FolderSnapshot, ListsChangesAndLeavesOutOurOwn) {
  const TemporaryFolder folder;
  const fs::path& top = folder.path();
  plant(top, {"same", "deep/er/changed", "gone/a", "gone/b", "own/log"});
  const FolderSnapshot snapshot(top, {top / "own"});
  write_file(top / "deep/er/changed", "other text");
  fs::remove_all(top / "gone");
  plant(top, {"new/a", "own/more"});
  std::vector<std::string> lines;
  for (const FileChange& change : snapshot.changes()) lines.push_back(change.kind + ' ' + change.path);
  EXPECT_THAT(lines, ElementsAre("changed deep/er/changed", "deleted gone", "created new"));
}

bool stays_writable(const char* variable, const char* name, std::initializer_list<const char*> files) {
  const TemporaryFolder top;
  const fs::path folder = real_path(top.path() / name);
  plant(folder, files);
  setenv(variable, folder.c_str(), 1);
  const std::vector<fs::path> folders = find_caches().folders;
  unsetenv(variable);
  return std::count(folders.begin(), folders.end(), folder) > 0;
}

TEST(Caches, AreWritableOnlyIfTheyHoldNothingElse) {
  EXPECT_TRUE(stays_writable("HF_HUB_CACHE", "models", {"models--gpt2/refs/main", ".locks/a", "version.txt"}));
  EXPECT_FALSE(stays_writable("HF_HUB_CACHE", "cache", {"models--gpt2/refs/main", "runs/ckpt.pt"}));
  EXPECT_TRUE(stays_writable("HF_HUB_CACHE", "hf-cache", {}));
  EXPECT_FALSE(stays_writable("HF_HUB_CACHE", "scratch", {}));
  EXPECT_TRUE(stays_writable("HF_DATASETS_CACHE", "data", {"a.lock", "csv/default/0.0.0/1f/a.arrow", "downloads/a"}));
  EXPECT_FALSE(stays_writable("HF_DATASETS_CACHE", "cache", {"a.lock", "runs/first/ckpt.pt"}));
  EXPECT_FALSE(stays_writable("HF_DATASETS_CACHE", "datasets", {"pets/train/cat/1.png"}));
  EXPECT_TRUE(stays_writable("TRITON_CACHE_DIR", "triton-cache", {}));
  EXPECT_FALSE(stays_writable("TRITON_CACHE_DIR", "cache", {}));
}

}  // namespace
}  // namespace torchpulse
