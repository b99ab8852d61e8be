#include "launch/obstacle.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace torchpulse {
namespace {

// An exception says why a script failed, unless it only reports that another program did.
std::string_view telling_part(std::string_view output) {
  const size_t traceback = output.rfind("Traceback (most recent call last):");
  if (traceback == output.npos) return output;
  size_t line = output.find('\n', traceback);
  while (line != output.npos && output.substr(line).starts_with("\n ")) line = output.find('\n', line + 1);
  const std::string_view exception = line == output.npos ? "" : output.substr(line + 1);
  const bool relays =
      exception.find("CalledProcessError") != exception.npos || exception.find("ChildFailedError") != exception.npos;
  return relays ? output : exception;
}

bool says_any(const std::string& text, std::initializer_list<const char*> phrases) {
  return std::any_of(phrases.begin(), phrases.end(),
                     [&](const char* phrase) { return text.find(phrase) != text.npos; });
}

bool misses_file(const std::string& text) {
  return says_any(text,
                  {"no such file", "not found", "notfound", "not exist", "nonexistent", "can't cd", "can't open"});
}

bool is_part_of_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '-'; }

bool names_file(std::string_view text, const std::string& name) {
  for (size_t at = text.find(name); at != text.npos; at = text.find(name, at + 1)) {
    const size_t end = at + name.size();
    if ((at == 0 || !is_part_of_name(text[at - 1])) && (end == text.size() || !is_part_of_name(text[end]))) return true;
  }
  return false;
}

// A name on another line than the complaint may be about anything.
std::optional<std::string> missed_name(std::string_view output, const std::set<std::string>& names) {
  for (const std::string& line : split(output, '\n')) {
    if (!misses_file(lower_case(line))) continue;
    for (const std::string& name : names) {
      if (names_file(line, name)) return name;
    }
  }
  return std::nullopt;
}

// The kernel keeps a writable folder in its place. Shells and Python quote the path, of which they may give only the
// end.
std::optional<fs::path> unremovable_cache(std::string_view output, const Caches& caches) {
  for (const std::string& line : split(output, '\n')) {
    if (!says_any(lower_case(line), {"device or resource busy", "permission denied"})) continue;
    for (const fs::path& folder : caches.folders) {
      if (names_file(line, folder.filename().string() + '\'')) return folder;
    }
  }
  return std::nullopt;
}

}  // namespace

std::set<std::string> names_only_in(const fs::path& copy) {
  constexpr size_t kMostNames = 10'000;
  std::set<std::string> names;
  std::error_code error, ignored;
  fs::recursive_directory_iterator entry(copy, fs::directory_options::skip_permission_denied, error);
  for (; !error && entry != fs::recursive_directory_iterator() && names.size() < kMostNames; entry.increment(error)) {
    const fs::path real = "/" / entry->path().lexically_relative(copy);
    if (!fs::exists(real, ignored)) names.insert(real.filename().string());
  }
  return names;
}

std::optional<std::string> find_obstacle(const Protection& protection, std::string_view output,
                                         const std::set<std::string>& private_names) {
  const std::string_view cause = telling_part(output);
  const std::string text = lower_case(cause);
  const bool has_mounts = protection.level == ProtectionLevel::mounts;
  const bool refuses = !has_mounts && protection.level != ProtectionLevel::none;

  // Shared memory has the room and the rights that it has without a trial.
  const bool of_shared_memory = says_any(text, {"shared memory", "/dev/shm", "</torch_"});
  if (!of_shared_memory && says_any(text, {"no space left on device", "disk quota exceeded"})) {
    return "a trial's writes, and copies of the files that it opens for writing, go to TMPDIR; set that to a folder "
           "with more room";
  }
  if (const auto cache = unremovable_cache(cause, protection.caches); cache && (has_mounts || refuses)) {
    return fmt::format("trials share the cache {}, and cannot remove it; leave that line out",
                       printable(cache->string()));
  }
  if (has_mounts && says_any(text, {"read-only file system", "value too large for defined data type",
                                    "cross-device link", "device or resource busy"})) {
    return "private mounts cannot copy or move every file, such as one of another owner or group; try "
           "TORCHPULSE_PROTECTION=landlock, or let the script write to a folder of your own";
  }
  const bool needs_privilege = says_any(text, {"sudo must be owned", "sudo.conf is owned", "no new privileges",
                                               "user namespace", "new namespace", "unshare failed"});
  if (needs_privilege && protection.level != ProtectionLevel::none) {
    return "a trial cannot gain privileges or start a container; leave that line out, or run torchpulse inside the "
           "container";
  }
  const bool is_denied = says_any(text, {"permission denied", "operation not permitted", "cross-device link"});
  // Native libraries often report a refused write without its errno.
  const bool cannot_write =
      !misses_file(text) && says_any(text, {"cannot be opened", "unable to open", "unable to create",
                                            "open for writing", "readonly database"});
  if (refuses && !of_shared_memory && (is_denied || cannot_write)) {
    return fmt::format(
        "under {}, native code and other programs may write only in $TMPDIR; leave that write out, or point it there",
        protection.level == ProtectionLevel::landlock ? "Landlock" : "Seatbelt");
  }
  if (const auto name = missed_name(cause, private_names)) {
    return fmt::format(
        "'{}' was made in the trial's private copy, which native code and other programs do not see here; make it "
        "beforehand, for example by running the script once",
        printable(*name));
  }
  return std::nullopt;
}

std::string protection_failure_text(std::string_view failure, std::string_view obstacle) {
  return fmt::format("the protection of your files probably made the script fail ({}): {}", failure, obstacle);
}

}  // namespace torchpulse
