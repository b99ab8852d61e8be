// Collects the lines of Python that settings print, and puts them in the order of a script.
#pragma once

#include "knowledge/frameworks.h"
#include "tune/measurement.h"

namespace torchpulse::tune {

constexpr std::string_view kDataLoader = "DataLoader";

std::string python_value(const Value& value);

class CodeWriter {
 public:
  CodeWriter(const Recipe& recipe, const ScriptFacts& facts) : recipe_(recipe), facts_(facts) {}

  const ScriptFacts& facts() const { return facts_; }
  Framework framework() const { return framework_named(facts_.framework); }
  // With the recipe in use.
  Backend backend() const;
  // An expression for the type of that device.
  std::string device() const;
  // "--batch-size 64"; empty unless the batch size goes by the script's flag.
  std::string batch_flag_words() const;

  // Passes an option of the framework or of the DataLoader. False if neither has it.
  bool option(TrainingOption option, const std::string& value = "");
  void argument(std::string_view owner, const std::string& text);

  // The parts of a script, in order. The options come after set_up().
  void set_up(std::string line) { set_up_.push_back(std::move(line)); }
  void after_options(std::string line) { after_options_.push_back(std::move(line)); }
  void in_step(std::string line) { in_step_.push_back(std::move(line)); }
  void around_model(std::string with) { around_model_ = std::move(with); }
  void after_model(std::string line) { after_model_.push_back(std::move(line)); }
  void after_loss(std::string line) { after_loss_.push_back(std::move(line)); }
  // Where plain PyTorch cannot do what the recipe does.
  void caution(const std::string& sentence) { cautions_.push_back("# " + sentence); }

  std::vector<std::string> lines() const;

 private:
  using Lines = std::vector<std::string>;

  std::string device_type() const;
  Lines step() const;

  const Recipe& recipe_;
  const ScriptFacts& facts_;
  std::vector<std::pair<std::string, Lines>> arguments_;  // by owner, in the order of first use
  std::string around_model_;
  Lines set_up_, after_options_, in_step_, after_model_, after_loss_, cautions_;
};

}  // namespace torchpulse::tune
