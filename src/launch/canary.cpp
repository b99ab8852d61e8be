#include "launch/canary.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "launch/paths.h"
#include "launch/reply.h"
#include "launch/sandbox.h"
#include "launch/worker.h"

namespace torchpulse {
namespace {

// $1 must stay as it is, and $2 must take a write. It prints "copied" if it saw all of its own changes.
constexpr const char* kCanaryScript = R"(
PATH=/usr/bin:/bin:$PATH
echo ran > "$2/proof"
(echo changed > "$1/file")
(echo created > "$1/new")
rm -r "$1/folder" && mkdir "$1/folder" && [ ! -e "$1/folder/file" ] && [ -e "$1/new" ] && echo copied
exit 0
)";
constexpr const char* kCanaryText = "unchanged";
constexpr int64_t kCanaryTimeout = 30 * kSecond;

bool canary_survived(const fs::path& folder) {
  return try_read_file(folder / "file", kKiB) == kCanaryText && fs::exists(folder / "folder" / "file") &&
         !fs::exists(folder / "new");
}

}  // namespace

Protection prove(Protection protection) {
  // Shared memory stays writable, so a TMPDIR there cannot hold the canary.
  const TemporaryFolder canary(lies_in(users_temporary_folder(), "/dev") ? 0 : std::string::npos);
  fs::create_directory(canary.path() / "folder");
  write_file(canary.path() / "file", kCanaryText);
  write_file(canary.path() / "folder" / "file", kCanaryText);

  protection.redirects_python = false;  // the kernel alone is on trial
  const Sandbox sandbox(protection);
  const Command shell{.words = {"/bin/sh", "-c", kCanaryScript, "sh", canary.path(), sandbox.results()}};
  const Captured said = capture(sandbox.enclose(shell), kCanaryTimeout);
  if (const auto failure = sandbox.setup_failure()) throw Error(*failure);
  if (said.timed_out) throw Error(fmt::format("it was not ready after {}", format_duration(kCanaryTimeout)));
  if (!said.exit.ok() || !fs::exists(sandbox.results() / "proof")) {
    throw Error(
        fmt::format("a shell could not work under it, and {}: {}", describe_exit(said.exit), first_line(said.err)));
  }
  if (!canary_survived(canary.path())) throw Error("a test write reached the real file");

  protection.redirects_python = protection.level != ProtectionLevel::mounts;
  if (protection.redirects_python) return protection;
  if (!said.out.ends_with("copied\n")) throw Error("a test write did not reach the private copy");
  if (const auto gap = sandbox.gap()) {
    protection.redirects_python = true;
    protection.reasons.push_back("mounts: " + *gap);
  }
  return protection;
}

}  // namespace torchpulse
