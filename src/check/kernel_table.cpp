#include "check/kernel_table.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace torchpulse::check {
namespace {

std::string_view without_margins(std::string_view text) {
  text = text.substr(0, text.find('#'));
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(" \r") + 1);
}

}  // namespace

void KernelTable::Entry::add_backends(std::string_view keys) {
  for (const std::string& word : split(keys, ',')) {
    const std::string_view key = without_margins(word);
    dense |= key == "CPU";
    sparse_on_mps |= key == "SparseMPS";
    runs_on_mps |= key == "MPS" || key == "CompositeImplicitAutograd" || key.starts_with("CompositeExplicitAutograd");
  }
}

// The file keeps to one small part of YAML: a list of maps, with the keys of "dispatch" indented further.
KernelTable::KernelTable(std::string_view yaml) {
  Entry* entry = nullptr;
  bool in_dispatch = false;
  for (const std::string& line : split(yaml, '\n')) {
    const std::string_view text = without_margins(line);
    const size_t colon = text.find(':');
    if (colon == text.npos) continue;
    const std::string_view key = text.substr(0, colon), value = without_margins(text.substr(colon + 1));
    if (key == "- func") entry = &entries_[std::string(value.substr(0, value.find('(')))];
    if (!entry) continue;
    if (line.starts_with("   ")) {
      if (in_dispatch) entry->add_backends(key);
      continue;
    }
    in_dispatch = key == "dispatch";
    entry->names_backends |= in_dispatch || key == "ufunc_inner_loop";
    entry->dense |= key == "ufunc_inner_loop";
    if (key == "structured_delegate") entry->delegate = value;
  }
}

KernelTable KernelTable::of_installation(const fs::path& torchgen) {
  const auto yaml = try_read_file(torchgen / "packaged/ATen/native/native_functions.yaml", 16 * kMiB);
  KernelTable table(yaml.value_or(""));
  if (table.entries_.empty()) {
    throw Error("this PyTorch lacks its table of kernels, torchgen's native_functions.yaml; install it again with pip");
  }
  return table;
}

std::optional<std::string> KernelTable::missing_kernel(const std::string& overload) const {
  auto found = entries_.find(overload);
  if (found != entries_.end() && !found->second.runs_on_mps && !found->second.delegate.empty()) {
    found = entries_.find(found->second.delegate);
  }
  if (found == entries_.end()) return std::nullopt;
  const auto& [name, entry] = *found;
  const bool runs = !entry.names_backends || entry.runs_on_mps || (!entry.dense && entry.sparse_on_mps);
  return runs ? std::nullopt : std::optional(name);
}

}  // namespace torchpulse::check
