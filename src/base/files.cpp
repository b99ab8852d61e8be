#include "base/files.h"

#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/units.h"

#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

namespace torchpulse {

std::optional<std::string> try_read_file(const fs::path& path, size_t max_bytes) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 16384> buffer;
  while (content.size() <= max_bytes) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return content;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) content.append(buffer.data(), static_cast<size_t>(count));
  }
  errno = EFBIG;
  return std::nullopt;
}

std::string read_file(const fs::path& path, size_t max_bytes) {
  if (auto content = try_read_file(path, max_bytes)) return *std::move(content);
  if (errno == EFBIG) {
    throw Error(fmt::format("{} is larger than the limit of {}; check that it is the right file", path.string(),
                            format_bytes(static_cast<double>(max_bytes))));
  }
  const char* cause = std::strerror(errno);
  throw Error(fmt::format("cannot read {}: {}; check the path", path.string(), cause));
}

bool write_all(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t count = ::write(fd, data.data(), data.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) data.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  std::error_code ignored;
  // Opened by its name, a file that the shell appends to would be replaced.
  if (path_ == "-" || path_ == "/dev/stdout") {
    fd_ = Fd(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (fs::exists(path_, ignored) && !fs::is_regular_file(path_, ignored)) {
    fd_ = Fd(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    if (fs::is_symlink(path_, ignored) && fs::exists(path_, ignored)) path_ = fs::canonical(path_);
    temporary_ = (path_.parent_path() / fmt::format(".torchpulse-{}-{}.part", getpid(), fmt::ptr(this))).string();
    fd_ = Fd(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  }
  if (!fd_) fail();
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view data) {
  if (!write_all(fd_.get(), data)) fail();
}

void AtomicFile::commit() {
  if (::close(fd_.release()) != 0) fail();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
}

void AtomicFile::fail() const {
  const char* cause = std::strerror(errno);
  throw Error(fmt::format("cannot write {}: {}; choose another path", path_.string(), cause));
}

void write_file(const fs::path& path, std::string_view data) {
  AtomicFile file(path);
  file.write(data);
  file.commit();
}

TemporaryFolder::TemporaryFolder(size_t longest) {
  // Hidden, so that a script's `rm -r $TMPDIR/*` passes over it.
  const std::string pattern = ".torchpulse-XXXXXX";
  std::error_code missing;
  std::string name = (fs::temp_directory_path(missing) / pattern).string();
  if (missing || name.size() > longest) name = "/tmp/" + pattern;
  if (!mkdtemp(name.data())) {
    const char* cause = std::strerror(errno);
    throw Error(fmt::format("cannot create {}: {}; set TMPDIR to a writable folder", name, cause));
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path executable_path() {
#ifdef __APPLE__
  std::array<char, 4096> path{};
  auto size = static_cast<uint32_t>(path.size());
  _NSGetExecutablePath(path.data(), &size);
  return fs::weakly_canonical(path.data());
#else
  return fs::read_symlink("/proc/self/exe");
#endif
}

}  // namespace torchpulse
