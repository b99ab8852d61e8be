// The file that `tune` writes and `run --recipe` puts to use.
#pragma once

#include "record/recorder.h"
#include "tune/settings.h"

namespace torchpulse {
namespace tune {

struct Hardware {
  std::string cpu;
  std::optional<int64_t> cpu_cores;
  std::string gpu;  // the names of all of them; empty if there is none
};

Hardware this_hardware();

struct Recipe {
  Settings settings;
  // How batch_size reaches the script: by its own flag, or else through the DataLoaders that have the batch size
  // `batch_replaces` (all of them, if that is absent).
  std::string batch_flag;
  std::optional<int64_t> batch_replaces;
  // The classes of the loader that was measured with workers. It is checked like any other.
  std::string tested_loader;
  std::optional<Hardware> made_for;
  std::optional<double> speedup;
  bool unconfirmed = false;  // its search ended before a fresh process had shown the gain
};

// Both throw Error, naming the file and the key at fault. A recipe is at most 1 MiB.
Recipe parse_recipe(std::string_view text, const std::string& name);
Recipe read_recipe(const fs::path& file);
Json recipe_json(const Recipe& recipe);

// A sentence if the recipe was measured on other hardware than `here`, and one if it is unconfirmed.
std::vector<std::string> recipe_warnings(const Recipe& recipe, const Hardware& here);
std::vector<std::string> recipe_warnings(const Recipe& recipe);

// The value that `words` give to `flag`, as "--flag 8" or "--flag=8"; the last one counts.
std::optional<std::string> flag_value(const std::vector<std::string>& words, const std::string& flag);
// `words` with the recipe's batch size, if that goes by a flag.
std::vector<std::string> with_batch_flag(const Recipe& recipe, std::vector<std::string> words);

// What torchpulse._recipe is told.
Json plugin_json(const Recipe& recipe);

void use_recipe(const Recipe& recipe, RecordOptions& options);

}  // namespace tune

// Makes `options`, whose command is set, run with the recipe in `file`, or in `file`/recipe.json. Returns warnings, as
// sentences. Throws Error for a bad recipe.
std::vector<std::string> apply_recipe(const fs::path& file, RecordOptions& options);

}  // namespace torchpulse
