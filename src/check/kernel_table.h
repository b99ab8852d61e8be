// Which operators have a kernel for MPS. A build for Linux registers none, but ships the table that the Mac's build
// is generated from: torchgen's native_functions.yaml.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"

namespace torchpulse::check {

class KernelTable {
 public:
  explicit KernelTable(std::string_view yaml);
  // Throws Error if that torchgen package holds no table.
  static KernelTable of_installation(const fs::path& torchgen);

  // For an overload, such as "linalg_qr", the one whose kernel is missing, as a Mac's error names it: "linalg_qr.out".
  // Nothing if it has a kernel, is made of other operators, or is not in the table.
  std::optional<std::string> missing_kernel(const std::string& overload) const;

 private:
  struct Entry {
    bool names_backends = false;
    bool runs_on_mps = false;
    bool dense = false;  // if not, it is for other layouts alone
    bool sparse_on_mps = false;
    std::string delegate;

    void add_backends(std::string_view keys);
  };

  std::map<std::string, Entry> entries_;
};

}  // namespace torchpulse::check
