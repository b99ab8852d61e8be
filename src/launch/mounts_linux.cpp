#include <fmt/format.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "launch/mount_table.h"
#include "launch/mounts.h"
#include "launch/ownership.h"
#include "launch/paths.h"
// Last, since its macros clash with those of the kernel's own headers.
#include <sys/mount.h>

namespace torchpulse {
namespace {

// From linux/mount.h, which older build machines lack.
constexpr long kMountSetattr = 442, kAtRecursive = 0x8000;
struct MountAttributes {
  uint64_t set = 1;  // MOUNT_ATTR_RDONLY
  uint64_t clear = 0, propagation = 0, user_namespace = 0;
};

// They hold the devices, the GPU's among them, and no file of the user's.
const std::set<fs::path> kKernelFolders = {"/dev", "/proc", "/sys"};
constexpr size_t kMostOverlaysInFolder = 128, kMostInSharedMemory = 2000;

void write_to_proc(const char* path, const std::string& text) {
  const Fd file(open(path, O_WRONLY));
  require_call(file && write_all(file.get(), text), "cannot set up a user namespace");
}

// The user keeps their own ids, so the command has no privilege once it starts.
void enter_user_namespace() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  require_call(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0, "cannot create a user namespace");
  write_to_proc("/proc/self/setgroups", "deny");
  write_to_proc("/proc/self/uid_map", fmt::format("{0} {0} 1", user));
  write_to_proc("/proc/self/gid_map", fmt::format("{0} {0} 1", group));
}

bool in_first_user_namespace() {
  const auto map = try_read_file("/proc/self/uid_map", kMiB);
  return !map || map->find("4294967295") != std::string::npos;
}

// A folder that is mounted on first use would appear only outside our namespace.
void require_no_automounts(const MountTable& table) {
  for (const auto& [point, type] : table) {
    const bool of_system = lies_in(point, "/proc") || lies_in(point, "/boot") || lies_in(point, "/efi");
    if (type == "autofs" && !of_system) throw Error(fmt::format("{} is mounted on demand", point.string()));
  }
}

std::set<fs::path> bound_sockets() {
  std::set<fs::path> sockets;
  for (const std::string& line : split(try_read_file("/proc/net/unix", 64 * kMiB).value_or(""), '\n')) {
    const size_t start = line.find(" /");
    std::error_code ignored;
    if (start != line.npos && fs::is_socket(line.substr(start + 1), ignored)) {
      sockets.insert(real_path(line.substr(start + 1)));
    }
  }
  return sockets;
}

// NVIDIA's Multi-Process Service opens the shared memory that its clients create.
bool has_gpu_server() {
  std::error_code ignored;
  return fs::exists(environment_variable("CUDA_MPS_PIPE_DIRECTORY").value_or("/tmp/nvidia-mps"), ignored);
}

// As in _sandbox/overlay.py. Any other file in /dev/shm may be memory that a server outside the trial shares.
bool is_named_as_data(const fs::path& file) {
  return file.has_extension() && !file.filename().string().starts_with("sem.");
}

// A mount cannot be unlinked, and libraries such as OpenMP unlink what a dead process left, and try until it is gone.
bool is_small_and_unused(const fs::path& path) {
  std::error_code error;
  if (fs::file_size(path, error) > kMiB || error) return false;
  // The kernel gives a lease only on a file that nobody else has open or mapped. SIGURG, unlike SIGIO, ends nobody.
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK));
  return file && fcntl(file.get(), F_SETSIG, SIGURG) == 0 && fcntl(file.get(), F_SETLEASE, F_WRLCK) == 0;
}

bool on_read_only_mount(const fs::path& path) {
  struct statvfs status {};
  return statvfs(path.c_str(), &status) == 0 && (status.f_flag & ST_RDONLY) != 0;
}

// The tree that becomes the command's root. It starts empty, and a real folder enters it writable only through
// share(), so a mount that fails leaves something missing or read-only, and never unprotected.
class View {
 public:
  View(const SandboxFolder& folder, MountTable table, std::set<fs::path> likely_written)
      : folder_(folder), table_(std::move(table)), likely_written_(std::move(likely_written)) {
    const fs::path root = folder_.view(), layers = folder_.layers(), empty = folder_.root / "empty";
    for (const fs::path& made : {root, layers, empty}) fs::create_directory(made);
    // Unbindable, so that showing a folder above it does not show the view within itself.
    require_call(mount(root.c_str(), root.c_str(), nullptr, MS_BIND, nullptr) == 0, "cannot mount");
    require_call(mount(nullptr, root.c_str(), nullptr, MS_UNBINDABLE, nullptr) == 0, "cannot mount");
    if (overlay(empty, empty)) return;
    // NFS and overlays themselves cannot hold an overlay's changes.
    require_call(mount("tmpfs", layers.c_str(), "tmpfs", 0, "size=25%") == 0, "cannot mount");
    require_call(overlay(empty, empty), "cannot mount an overlay");
  }

  // Shows `path` and all below it. `is_visible` says that it is there already, read-only.
  void protect(const fs::path& path, bool is_visible) {
    struct stat status {};
    const auto mounted = table_.find(path);
    if (kKernelFolders.contains(path) || (mounted != table_.end() && mounted->second == "autofs")) return;
    if (lstat(path.c_str(), &status) != 0 || S_ISLNK(status.st_mode)) return;
    const std::vector<fs::path> below = mounts_directly_below(table_, path);
    const bool takes_writes = S_ISDIR(status.st_mode) && !on_read_only_mount(path);
    if (takes_writes && overlay(path, inside(path))) {
      for (const fs::path& point : below) protect(point, false);
      return;
    }
    if (!is_visible && !show_read_only(path)) return;
    if (below.empty()) return;
    // In a user namespace, no overlay may hide the mounts below a folder. Its subfolders can still have their own.
    for (const fs::path& part : takes_writes ? subfolders(path, below) : below) protect(part, true);
  }

  // Its folders are users' data, so they have overlays also where the folder itself has to stay real.
  void protect_shared_memory() {
    if (real_path("/dev/shm") != "/dev/shm") return;
    if (!has_gpu_server()) replace_shared_memory();
    for (const fs::path& entry : subfolders("/dev/shm", {})) {
      if (entry != folder_.root) protect(entry, false);
    }
  }

  bool share(const fs::path& path) const {
    return mount(path.c_str(), inside(path).c_str(), nullptr, MS_BIND | MS_REC, nullptr) == 0;
  }

  bool show_read_only(const fs::path& path) const {
    if (!share(path)) return false;
    const fs::path target = inside(path);
    const MountAttributes read_only;
    if (syscall(kMountSetattr, AT_FDCWD, target.c_str(), kAtRecursive, &read_only, sizeof(read_only)) == 0) return true;
    // Before Linux 5.12 only one mount at a time can be changed.
    const bool done = mounts_directly_below(table_, path).empty() &&
                      mount(nullptr, target.c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY, nullptr) == 0;
    require_call(done, fmt::format("cannot make {} read-only", path.string()));
    return true;
  }

 private:
  fs::path inside(const fs::path& path) const { return folder_.view() / path.relative_path(); }

  // What the command adds goes with it. An overlay would not do: before 2.34, glibc takes only a tmpfs for this folder.
  void replace_shared_memory() {
    const std::vector<fs::path> entries = entries_of("/dev/shm", kMostInSharedMemory);
    const fs::path copies = folder_.root / "shm";
    struct statvfs room {};
    if (entries.size() == kMostInSharedMemory || statvfs("/dev/shm", &room) != 0) return;
    fs::create_directory(copies);
    const bool has_copies = overlay("/dev/shm", copies);
    const std::string options = fmt::format("mode=1777,size={}", room.f_blocks * room.f_frsize);
    if (mount("tmpfs", inside("/dev/shm").c_str(), "tmpfs", 0, options.c_str()) != 0) return;
    for (const fs::path& entry : entries) {
      std::error_code ignored;
      if (fs::is_symlink(entry, ignored)) {
        fs::copy_symlink(entry, inside(entry), ignored);
      } else if (fs::is_directory(entry, ignored)) {
        fs::create_directory(inside(entry), ignored);
        if (entry != folder_.root) show_read_only(entry);
      } else if (has_copies && is_named_as_data(entry)) {
        fs::create_symlink(copies / entry.filename(), inside(entry), ignored);
      } else if (!is_small_and_unused(entry) || !fs::copy_file(entry, inside(entry), ignored)) {
        const Fd mount_point(open(inside(entry).c_str(), O_WRONLY | O_CREAT, 0600));
        share(entry);
      }
    }
  }

  // Those that lead to a mount or to a likely write, and a bounded number of the others.
  std::vector<fs::path> subfolders(const fs::path& folder, std::vector<fs::path> needed) const {
    const std::vector<fs::path> entries = entries_of(folder, 10'000);
    std::set<fs::path> found;
    for (const fs::path& entry : entries) {
      std::error_code ignored;
      if (found.size() < kMostOverlaysInFolder && fs::is_directory(entry, ignored)) found.insert(entry);
    }
    needed.insert(needed.end(), likely_written_.begin(), likely_written_.end());
    for (const fs::path& path : needed) {
      if (path != folder && lies_in(path, folder)) found.insert(folder / *path.lexically_relative(folder).begin());
    }
    return {found.begin(), found.end()};
  }

  // Where the owner cannot be kept, the copy is ours, and gives us the rights that we have to the original.
  static void make_folder_like(const fs::path& original, const fs::path& copy) {
    struct stat status {};
    if (stat(original.c_str(), &status) != 0 || mkdir(copy.c_str(), 0700) != 0) return;
    mode_t mode = status.st_mode & 07777;
    if (chown(copy.c_str(), status.st_uid, status.st_gid) != 0 && access(original.c_str(), W_OK) != 0) mode &= ~S_IWUSR;
    chmod(copy.c_str(), mode);
  }

  void make_upper_layer(const fs::path& lower, const fs::path& upper) const {
    make_folder_like(lower, upper);
    for (const fs::path& folder : likely_written_) {
      if (folder == lower || !lies_in(folder, lower)) continue;
      fs::path part;
      for (const fs::path& name : folder.lexically_relative(lower)) {
        part /= name;
        make_folder_like(lower / part, upper / part);
      }
    }
  }

  bool overlay(const fs::path& lower, const fs::path& target) {
    // Renaming a folder needs redirect_dir, which a user namespace may not have. `volatile`, from Linux 5.10, spares
    // the end of every trial a sync of the whole disk.
    const std::string features = privileged_ ? "redirect_dir=on,metacopy=on" : "userxattr";
    for (const char* more : {",volatile", ""}) {
      const fs::path layer = folder_.layers() / std::to_string(layer_count_++);
      fs::create_directories(layer / "work");
      make_upper_layer(lower, layer / "upper");
      // Named by descriptor, since the options cannot quote every path.
      const Fd lower_fd(open(lower.c_str(), O_PATH | O_DIRECTORY)), layer_fd(open(layer.c_str(), O_PATH));
      const std::string options = fmt::format(
          "lowerdir=/proc/self/fd/{0},upperdir=/proc/self/fd/{1}/upper,workdir=/proc/self/fd/{1}/work,{2}{3}",
          lower_fd.get(), layer_fd.get(), features, more);
      if (mount("overlay", target.c_str(), "overlay", 0, options.c_str()) == 0) return true;
    }
    return false;
  }

  SandboxFolder folder_;
  MountTable table_;
  std::set<fs::path> likely_written_;
  bool privileged_ = in_first_user_namespace();
  int layer_count_ = 0;
};

}  // namespace

void enter_private_mounts(const Confinement& confinement) {
  const SandboxFolder& folder = confinement.folder;
  const fs::path work = fs::current_path();
  if (work == "/dev/shm") throw Error("the working folder is /dev/shm, which must stay writable");
  MountTable table = parse_mount_table(read_file("/proc/self/mountinfo", 64 * kMiB));
  require_no_automounts(table);
  std::vector<fs::path> must_take_writes;
  for (const fs::path& path : {work, users_temporary_folder()}) {
    if (access(path.c_str(), W_OK) == 0) must_take_writes.push_back(path);
  }

  std::set<fs::path> likely_written = {work};
  if (unshare(CLONE_NEWNS) != 0) {
    likely_written = likely_written_folders(confinement.words);
    if (const auto other = find_uncopyable(work)) {
      write_file(folder.gap(), fmt::format("{} has another owner or group", other->string()));
    }
    enter_user_namespace();
  }
  // From here on no mount reaches the namespace that we came from.
  require_call(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0, "cannot make mounts private");

  View view(folder, std::move(table), std::move(likely_written));
  view.protect("/", false);
  for (const fs::path& path : kKernelFolders) require_call(view.share(path), "cannot mount " + path.string());
  view.protect_shared_memory();
  // A socket cannot be reached through an overlay.
  for (const fs::path& socket : bound_sockets()) view.show_read_only(socket);
  for (const fs::path& path : confinement.writable) require_call(view.share(path), "cannot mount " + path.string());

  require_call(chroot(folder.view().c_str()) == 0, "cannot change the root folder");
  // The old working folder is the real one, so it must be entered again.
  require_call(chdir(work.c_str()) == 0, "cannot enter " + work.string());
  for (const fs::path& path : must_take_writes) {
    if (on_read_only_mount(path)) write_file(folder.gap(), fmt::format("{} cannot have an overlay", path.string()));
  }
}

}  // namespace torchpulse
