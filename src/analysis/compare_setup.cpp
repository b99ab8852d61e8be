#include "analysis/compare_setup.h"

#include <fmt/format.h>

#include "analysis/recipe_status.h"
#include "base/text.h"
#include "base/units.h"
#include "store/notes.h"

namespace torchpulse::compare {
namespace {

template <typename Kind>
void add_note_fields(Setup& setup, const Rank& rank) {
  int number = 0;
  for (Kind& note : notes_of<Kind>(rank)) {
    ++number;
    const std::string owner = number == 1 ? std::string(Kind::kKind) : fmt::format("{} {}", Kind::kKind, number);
    // An id is an address, which differs in each run.
    if constexpr (requires { note.id; }) note.id.reset();
    // A measured time is no setting.
    if constexpr (requires { note.restart_ns; }) note.restart_ns.reset();
    for (const auto& [key, field] : stored_note(note).fields)
      setup[owner + " " + key] = std::visit([](const auto& value) { return fmt::format("{}", value); }, field);
  }
}

}  // namespace

std::string short_command(const RunInfo& info) {
  std::vector<std::string> command = info.command;
  if (!command.empty()) command[0].erase(0, command[0].rfind('/') + 1);
  return shell_join(command);
}

Setup settings_of(const Run& run, const Summary& summary) {
  Setup setup = {{"command", short_command(run.info)}, {"ranks", std::to_string(run.main().world_size)}};
  if (summary.batch_size) setup["batch size"] = format_count(*summary.batch_size);
  for (const SettingStatus& status : recipe_status(run.info, run.main())) {
    setup["recipe " + status.name] = status.value_text();
  }
  add_note_fields<ModelNote>(setup, run.main());
  add_note_fields<OptimizerNote>(setup, run.main());
  add_note_fields<LoaderNote>(setup, run.main());
  return setup;
}

Setup environment_of(const Run& run) {
  const RunInfo& info = run.info;
  const Rank& rank = run.main();
  Setup setup = {{"device", device_name(run)},
                 {"device type", rank.device.type},
                 {"host", info.host},
                 {"program", info.command.empty() ? "" : info.command[0]},
                 {"system", info.system + " " + info.system_version},
                 {"CPU", info.cpu_name},
                 {"CPU cores", info.cpu_cores ? format_count(*info.cpu_cores) : ""},
                 {"host memory", info.host_memory_bytes ? format_bytes(info.host_memory_bytes) : ""},
                 {"Python", rank.python_version},
                 {"PyTorch", rank.torch_version},
                 {"torchpulse", info.torchpulse_version},
                 {"GPU timing", info.gpu_timing}};
  setup.insert(info.environment.begin(), info.environment.end());
  return setup;
}

std::vector<Difference> differences(const Setup& a, const Setup& b) {
  std::map<std::string, Difference> both;
  for (const auto& [name, value] : a) both[name].a = value;
  for (const auto& [name, value] : b) both[name].b = value;
  std::vector<Difference> result;
  for (const auto& [name, sides] : both) {
    if (sides.a != sides.b) result.push_back({name, sides.a, sides.b});
  }
  return result;
}

}  // namespace torchpulse::compare
