// A verb's command line. It wraps CLI11, so that only one file pays for compiling that.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace torchpulse {

class Arguments {
 public:
  Arguments(const std::string& verb, const std::string& summary, std::vector<std::string> words);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  ~Arguments();

  // `name` is "--out"; `kind` is how the help shows its value, "DIR".
  void flag(const std::string& name, bool& value, const std::string& help);
  void option(const std::string& name, const std::string& kind, std::string& value, const std::string& help);
  void number(const std::string& name, const std::string& kind, std::optional<double>& value, double lowest,
              double highest, const std::string& help);
  // As 8GiB, 8GB or 8G, which are the same.
  void size(const std::string& name, std::optional<int64_t>& bytes, const std::string& help);
  void choice(const std::string& name, const std::vector<std::string>& choices, std::string& value,
              const std::string& help);
  void positional(const std::string& name, std::string& value, const std::string& help);
  void positionals(const std::string& name, std::vector<std::string>& values, const std::string& help);
  // [-u] SCRIPT.py [ARGS], -m MODULE [ARGS], -c CODE [ARGS], or -- COMMAND [ARGS]. From its first word on, nothing is
  // read as an option of ours.
  void command(std::vector<std::string>& words);
  void require(const std::string& name);
  // What follows an error of usage, in place of the pointer to the verb's help.
  void set_usage_hint(std::string hint) { usage_hint_ = std::move(hint); }

  // Fills in the values. Throws Error for bad usage, and HelpShown after printing the help.
  void parse();
  struct HelpShown {};

 private:
  void take_command();

  std::string usage_hint_;
  std::unique_ptr<CLI::App> app_;
  std::vector<std::string> words_;
  std::vector<std::string>* command_ = nullptr;
};

}  // namespace torchpulse
