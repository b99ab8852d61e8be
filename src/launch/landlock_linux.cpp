#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>

#include "base/error.h"
#include "launch/confine.h"
#include "launch/landlock.h"
#include "launch/paths.h"

namespace torchpulse {
namespace {

// From linux/landlock.h, which older build machines lack. These calls have one number on every architecture.
constexpr long kCreateRuleset = 444, kAddRule = 445, kRestrictSelf = 446;
constexpr long kFchmodat2 = 452, kSetxattrat = 463, kRemovexattrat = 466;
constexpr long kAskVersion = 1, kPathBeneath = 1;
constexpr uint64_t kWriteFile = 1 << 1, kRemoveAndMake = 0x1FF << 4, kRefer = 1 << 13, kTruncate = 1 << 14;

struct [[gnu::packed]] PathBeneath {
  uint64_t rights;
  int32_t fd;
};

// As in _sandbox/real_files.py. An absolute path makes the kernel ignore the folder descriptor, so this value in its
// place can mark a call that torchpulse._sandbox has already pointed at the private copy.
constexpr uint32_t kRedirectedMark = 0x7F505531;

#if defined(__x86_64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#elif defined(__aarch64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#else
constexpr uint32_t kArchitecture = 0;  // matches no call
#endif

void allow(const Fd& rules, int fd, uint64_t rights) {
  const PathBeneath rule{rights, fd};
  // A rule that fails leaves its folder unwritable, which harms nothing.
  syscall(kAddRule, rules.get(), kPathBeneath, &rule, 0L);
}

class CallFilter {
 public:
  CallFilter() {
    load(offsetof(seccomp_data, arch));
    program_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kArchitecture, 1, 0));
    end_with(SECCOMP_RET_ALLOW);
    load(offsetof(seccomp_data, nr));
  }

  // The call is not made, and gives `error`. With 0 it seems to succeed.
  void skip(long call, uint32_t error = 0) {
    unless_equal_skip(static_cast<uint32_t>(call), 1);
    end_with(SECCOMP_RET_ERRNO | error);
  }

  void skip_unless_marked(long call) {
    unless_equal_skip(static_cast<uint32_t>(call), 4);
    load(offsetof(seccomp_data, args));  // the low half of the first argument
    unless_equal_skip(kRedirectedMark, 1);
    end_with(SECCOMP_RET_ALLOW);
    end_with(SECCOMP_RET_ERRNO);
  }

  void install() {
    end_with(SECCOMP_RET_ALLOW);
    const sock_fprog filter{static_cast<unsigned short>(program_.size()), program_.data()};
    // Without the flag, older kernels turn on speculation barriers that would slow the trial.
    require_call(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &filter) == 0,
                 "cannot filter system calls");
  }

 private:
  void load(uint32_t offset) { program_.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)); }
  void end_with(uint32_t action) { program_.push_back(BPF_STMT(BPF_RET | BPF_K, action)); }
  void unless_equal_skip(uint32_t value, uint8_t instructions) {
    program_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, instructions));
  }

  std::vector<sock_filter> program_;
};

// Landlock has no right for a file's attributes, and none for truncate() before its version 3. A filter cannot see
// paths, so it stops these calls for every file. They seem to succeed, since tar, cp and compilers make them in
// passing.
void filter_what_landlock_allows(long version) {
  CallFilter filter;
  for (const long call : {SYS_fchmodat, SYS_fchownat, SYS_utimensat}) filter.skip_unless_marked(call);
  filter.skip_unless_marked(kFchmodat2);
  for (const long call : {SYS_fchmod, SYS_fchown, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr,
                          SYS_lremovexattr, SYS_fremovexattr}) {
    filter.skip(call);
  }
  for (const long call : {kSetxattrat, kRemovexattrat}) filter.skip(call);
#ifdef SYS_chmod
  for (const long call : {SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat}) filter.skip(call);
#endif
  if (version < 3) filter.skip(SYS_truncate, EACCES);
  filter.install();
}

}  // namespace

void allow_writes_only_in(const std::vector<fs::path>& folders) {
  const long version = syscall(kCreateRuleset, nullptr, 0L, kAskVersion);
  require_call(version >= 1, "this kernel does not offer it");
  if (lies_in(real_path("."), "/dev")) throw Error("the working folder lies in /dev, which must stay writable");
  // Version 1 refuses every move between folders with EXDEV, which torchpulse._sandbox and mv answer by copying.
  const uint64_t rights = kWriteFile | kRemoveAndMake | (version >= 2 ? kRefer : 0) | (version >= 3 ? kTruncate : 0);
  const Fd rules(static_cast<int>(syscall(kCreateRuleset, &rights, sizeof(rights), 0L)));
  require_call(static_cast<bool>(rules), "cannot create its rules");

  std::vector<fs::path> writable = {"/dev", "/proc"};
  writable.insert(writable.end(), folders.begin(), folders.end());
  for (const fs::path& folder : writable) allow(rules, Fd(open(folder.c_str(), O_PATH)).get(), rights);
  // `> /dev/stderr` opens the log again, by its real path.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat status {};
    if (fstat(stream, &status) == 0 && S_ISREG(status.st_mode)) allow(rules, stream, rights & (kWriteFile | kTruncate));
  }
  require_call(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0, "cannot give up new privileges");
  require_call(syscall(kRestrictSelf, rules.get(), 0L) == 0, "cannot apply its rules");
  filter_what_landlock_allows(version);
}

}  // namespace torchpulse
