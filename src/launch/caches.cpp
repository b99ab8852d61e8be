#include "launch/caches.h"

#include <fmt/format.h>
#include <pwd.h>

#include <set>

#include "base/text.h"
#include "base/words.h"
#include "launch/paths.h"

namespace torchpulse {
namespace {

fs::path home_folder() {
  if (const auto home = environment_variable("HOME")) return *home;
  const passwd* user = getpwuid(getuid());
  return user ? user->pw_dir : "/";
}

// As Python's getpass.getuser(), by which PyTorch names the compiler's cache.
std::string login_name() {
  for (const char* variable : {"LOGNAME", "USER", "LNAME", "USERNAME"}) {
    if (const auto name = environment_variable(variable)) return *name;
  }
  const passwd* user = getpwuid(getuid());
  return user ? user->pw_name : fmt::format("uid_{}", getuid());
}

std::optional<fs::path> folder_in(const char* variable) {
  const auto value = environment_variable(variable);
  if (!value) return std::nullopt;
  return real_path(value->starts_with("~/") ? home_folder() / value->substr(2) : fs::path(*value));
}

bool name_has_any(const fs::path& folder, std::initializer_list<const char*> words) {
  const std::string name = lower_case(folder.filename().string());
  return std::any_of(words.begin(), words.end(), [&](const char* word) { return name.find(word) != name.npos; });
}

constexpr size_t kMostCacheEntries = 10'000;

bool is_lock(const fs::path& entry) { return entry.extension() == ".lock"; }

// Such as models--gpt2, and a few of the library's own.
bool is_of_hub_cache(const fs::path& entry) {
  const std::string name = entry.filename().string();
  return name.find("s--") != name.npos || name.starts_with('.') || name.starts_with("version") ||
         name == "CACHEDIR.TAG";
}

bool is_hub_cache(const fs::path& folder) {
  const std::vector<fs::path> entries = entries_of(folder, kMostCacheEntries);
  if (entries.empty()) return name_has_any(folder, {"cache", "hub"});
  return std::all_of(entries.begin(), entries.end(), is_of_hub_cache);
}

// Outside its usual place, a folder of that name may be the user's own. PyTorch and Hugging Face may share one.
void add_hub(const fs::path& folder, const fs::path& usual, Caches& caches) {
  const auto is_of_library = [](const fs::path& entry) {
    const std::string name = entry.filename().string();
    std::error_code ignored;
    return is_of_hub_cache(entry) || has_word("checkpoints torchaudio trusted_list", name) ||
           fs::exists(entry / "hubconf.py", ignored);
  };
  const std::vector<fs::path> entries = entries_of(folder, kMostCacheEntries);
  if (real_path(folder) == usual || std::all_of(entries.begin(), entries.end(), is_of_library)) {
    caches.folders.push_back(folder);
  }
}

bool holds_only_folders(const fs::path& folder, int levels) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) return false;
  if (levels == 0) return true;
  const std::vector<fs::path> entries = entries_of(folder, 20);
  return std::all_of(entries.begin(), entries.end(),
                     [&](const fs::path& entry) { return is_lock(entry) || holds_only_folders(entry, levels - 1); });
}

// "datasets" is also what users call their own data. The library's cache has lock files at its top, and its data
// below NAME/CONFIGURATION/VERSION.
bool is_datasets_cache(const fs::path& folder) {
  const std::vector<fs::path> entries = entries_of(folder, kMostCacheEntries);
  if (entries.empty()) return name_has_any(folder, {"cache", "datasets"});
  const auto is_of_library = [](const fs::path& entry) {
    return is_lock(entry) || entry.filename() == "downloads" || holds_only_folders(entry, 2);
  };
  return std::any_of(entries.begin(), entries.end(), is_lock) &&
         std::all_of(entries.begin(), entries.end(), is_of_library);
}

void add_download_caches(const fs::path& base, Caches& caches) {
  const fs::path hugging_face = folder_in("HF_HOME").value_or(base / "huggingface");
  add_hub(folder_in("TORCH_HOME").value_or(base / "torch") / "hub", real_path(base) / "torch" / "hub", caches);
  add_hub(hugging_face / "hub", real_path(base) / "huggingface" / "hub", caches);
  caches.folders.push_back(hugging_face / "xet");
  const auto hub = folder_in("HF_HUB_CACHE");
  if (hub && is_hub_cache(*hub)) caches.folders.push_back(*hub);
  const fs::path datasets = folder_in("HF_DATASETS_CACHE").value_or(hugging_face / "datasets");
  if (is_datasets_cache(datasets)) caches.folders.push_back(datasets);
}

// A compiler must be able to write, so where its folder may hold other things it gets a subfolder of it.
void add_compiler_cache(const char* variable, const fs::path& usual, Caches& caches) {
  fs::path folder = folder_in(variable).value_or(real_path(usual));
  // The usual name may be a link to a folder of any kind.
  if (folder != real_path(usual.parent_path()) / usual.filename() &&
      !name_has_any(folder, {"inductor", "triton", "torch_extensions", "computecache"})) {
    folder /= "torchpulse-cache";
    caches.environment[variable] = folder.string();
  }
  caches.folders.push_back(folder);
}

void add_compiler_caches(const fs::path& base, Caches& caches) {
  const fs::path inductor = users_temporary_folder() / ("torchinductor_" + login_name());
  caches.folders.push_back(inductor);  // precompiled headers go here whatever the variable says
  caches.folders.push_back(base / "torch" / "kernels");
  add_compiler_cache("TORCHINDUCTOR_CACHE_DIR", inductor, caches);
  add_compiler_cache("TRITON_CACHE_DIR", home_folder() / ".triton", caches);
  add_compiler_cache("CUDA_CACHE_PATH", home_folder() / ".nv", caches);
#ifdef __APPLE__
  add_compiler_cache("TORCH_EXTENSIONS_DIR", home_folder() / "Library/Caches/torch_extensions", caches);
#else
  add_compiler_cache("TORCH_EXTENSIONS_DIR", base / "torch_extensions", caches);
#endif
}

}  // namespace

Caches find_caches() {
  const fs::path base = folder_in("XDG_CACHE_HOME").value_or(home_folder() / ".cache");
  Caches caches;
  add_download_caches(base, caches);
  add_compiler_caches(base, caches);

  const fs::path work = real_path("."), home = real_path(home_folder());
  std::set<fs::path> folders;
  for (const fs::path& named : caches.folders) {
    const fs::path folder = real_path(named);
    if (!lies_in(work, folder) && !lies_in(home, folder)) folders.insert(folder);
  }
  caches.folders.assign(folders.begin(), folders.end());
  return caches;
}

}  // namespace torchpulse
