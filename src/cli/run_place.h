#pragma once

#include "base/files.h"

namespace torchpulse {

// The folder that `run` records in, by --out and --name. With both, the name is a link to that folder.
class RunPlace {
 public:
  // `script` is what an unnamed run is called after. Throws Error if the name is bad or taken.
  RunPlace(const std::string& out, const std::string& name, const std::string& script);

  const fs::path& folder() const { return folder_; }
  // What the user can type for it.
  std::string handle() const { return name_.empty() ? folder_.string() : name_; }
  // Removes what was made for a run that did not start.
  void abandon() const;

 private:
  std::string name_;
  fs::path folder_, link_;
  bool is_ours_;
};

}  // namespace torchpulse
