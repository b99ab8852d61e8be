#include "cli/outputs.h"

#include <fmt/format.h>

#include <fstream>
#include <string>
#include <string_view>

#include "base/error.h"

namespace torchpulse {
namespace {

// Empty if the file cannot be read, which then passes for nobody's.
std::string head_of(const fs::path& path) {
  std::string head(size_t{1} << 16, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(head.data(), static_cast<std::streamsize>(head.size()));
  head.resize(static_cast<size_t>(file.gcount()));
  return head;
}

struct Resemblance {
  bool is_such = false;
  const char* what = "";
};

// Each sign is in the outputs of every release.
Resemblance resemblance(std::string_view head, OutputKind kind) {
  const auto has = [head](std::string_view part) { return head.find(part) != head.npos; };
  const bool is_document = head.starts_with('{') && has(R"("schema")");
  switch (kind) {
    case OutputKind::page:
      return {head.starts_with("<!DOCTYPE html>") && has(" · torchpulse</title>"), "a page"};
    case OutputKind::csv:
      return {head.starts_with("step,rank,start_s"), "a table of steps"};
    case OutputKind::perfetto:
      // A short packet, of sequence 1, that describes a track.
      return {head.starts_with('\n') && head.find("\x50\x01\xe2\x03") == 2, "a trace"};
    case OutputKind::snapshot:
      return {is_document && has(R"("platform")") && has(R"("apple")"), "a snapshot"};
    case OutputKind::tune_document:
      return {is_document && has(R"("settings")"), "a recipe or a result"};
  }
  return {};
}

bool is_run_file(std::string_view head) {
  constexpr size_t kApplicationId = 68;
  return head.starts_with("SQLite format 3") && head.find("TPLS") == kApplicationId;
}

}  // namespace

void refuse_to_replace_other_file(const fs::path& path, OutputKind kind) {
  std::error_code ignored;
  // AtomicFile adds to these, and replaces nothing.
  if (path == "-" || path == "/dev/stdout") return;
  if (!fs::is_regular_file(path, ignored) || fs::file_size(path, ignored) == 0) return;
  const std::string head = head_of(path);
  if (is_run_file(head))
    throw Error(fmt::format("{} is the run itself, or another run; choose another path to write", path.string()));
  if (const Resemblance found = resemblance(head, kind); !found.is_such) {
    throw Error(fmt::format("{} exists and is not {} that torchpulse wrote; choose another path, or delete it first",
                            path.string(), found.what));
  }
}

}  // namespace torchpulse
