#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace torchpulse {

struct Command {
  std::vector<std::string> words;                  // the first is looked up in PATH
  std::map<std::string, std::string> environment;  // added to ours
  int in = -1, out = -1, err = -1;                 // -1 inherits ours
  bool own_group = false;                          // out of reach of Ctrl-C; signals then go to the whole group
};

struct Exit {
  std::optional<int> code;
  std::optional<int> signal;

  bool ok() const { return code == 0; }
};

// A running program. The destructor kills and reaps it if it has not ended.
class Child {
 public:
  explicit Child(const Command& command);  // throws Error if it cannot start
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  std::optional<Exit> poll();
  Exit wait();
  // From now on signals, and the destructor, spare the other processes of its group.
  void release_group() { own_group_ = false; }

 private:
  std::optional<Exit> reap(int flags);

  pid_t pid_ = -1;
  bool own_group_;
  std::optional<Exit> exit_;
};

struct Pipe {
  Pipe();  // throws Error
  Fd read, write;
};

struct Captured {
  Exit exit;
  std::string out, err;  // the last 16 MiB of each at most
  bool timed_out = false;
};

// Runs the command to its end with no input, and kills it after `timeout_ns`.
Captured capture(Command command, int64_t timeout_ns);

std::optional<fs::path> find_in_path(const std::string& program);
// Nothing if it is unset or empty.
std::optional<std::string> environment_variable(const char* name);
bool process_exists(pid_t pid);
std::string host_name();
// "SIGKILL", or "signal 42".
std::string signal_name(int number);

}  // namespace torchpulse
