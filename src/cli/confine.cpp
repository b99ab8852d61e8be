#include "launch/confine.h"

#include "base/error.h"
#include "cli/verbs.h"

namespace torchpulse {

int confine_verb(Arguments& arguments) {
  std::string name, folder;
  std::vector<std::string> words;
  arguments.option("--level", "LEVEL", name, "The protection to set up");
  arguments.option("--folder", "DIR", folder, "The sandbox's folder");
  for (const char* option : {"--level", "--folder"}) arguments.require(option);
  arguments.command(words);
  arguments.parse();
  const auto level = level_named(name);
  if (!level || words.empty()) throw Error("confine is started by tune and check; use one of those");
  return confine_and_run(*level, {folder}, words);
}

}  // namespace torchpulse
