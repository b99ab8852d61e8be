// All that tune knows of a setting, in one row. python/torchpulse/_recipe applies it; candidates.cpp says when to try.
#pragma once

#include "knowledge/features.h"
#include "tune/settings.h"

namespace torchpulse::tune {

class CodeWriter;

// One of `words`, or a whole number in a range, or else true or false.
struct SettingValues {
  std::vector<std::string> words;
  int64_t lowest = 0;
  int64_t highest = 0;
};

// Which random numbers may come out differently with a setting.
enum class RandomShift : uint8_t { none, while_training, from_the_start };

// How much longer the first steps take with a setting, once for each machine or for each process.
enum class FirstUse : uint8_t { quick, slow, compiles };

struct SettingSpec {
  std::string name;
  SettingValues values;
  RandomShift moves_random_stream = RandomShift::none;
  FirstUse slow_first_use = FirstUse::quick;
  // A value to which a running trial can be switched, and back; nothing if the setting needs a fresh process.
  std::optional<Value> switched;
  // Above 0 if it changes how a model computes. Of several that went wrong together, the highest is blamed.
  int risk = 0;
  // What the device and the release must support for a value to be tried; null if any will do.
  Feature (*needs)(const Value&) = nullptr;
  // Writes the plain PyTorch that does the same.
  void (*print)(const Value&, CodeWriter&) = nullptr;
};

// In the order of their printed code.
const std::vector<SettingSpec>& setting_specs();

// Null for an unknown name.
const SettingSpec* setting_spec(const std::string& name);

// Of the settings together.
RandomShift random_shift(const Settings& settings);
FirstUse first_use(const Settings& settings);
int risk(const Settings& settings);
bool is_switchable(const Settings& settings);
bool is_supported(const Settings& settings, const Backend& backend);

// A value of each setting that can be switched there.
Settings switchable_settings(const Backend& backend);

// About how much longer a first process with `settings` takes for its `change`, for a model of so many operators.
double first_use_s(const Settings& settings, const Settings& change, int64_t operators);

}  // namespace torchpulse::tune
