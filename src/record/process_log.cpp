#include "record/process_log.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/process.h"
#include "record/note_secrets.h"
#include "store/documents.h"

namespace torchpulse {
namespace {

constexpr size_t kMaxDefinitions = 16384, kMaxKernels = 2000, kMaxNoteKinds = 64, kMaxMissing = 20;
constexpr int kMaxNotesOfKind = 500;
// Every window adds to gpu.busy; the first few show what the kernels are.
constexpr int64_t kWindowsWithKernels = 3;

NoteCount at_most(NoteCount count, int64_t most) { return count <= most ? count : std::nullopt; }

}  // namespace

ProcessLog::ProcessLog(RunWriter& writer, Locations& locations, int process, int pid, int64_t origin_ns)
    : writer_(writer),
      locations_(locations),
      process_(process),
      origin_ns_(origin_ns),
      steps_(writer, process, definitions_) {
  rank_.pid = pid;
  rank_.host = host_name();
}

void ProcessLog::feed(wire::Event event, std::string_view text, int64_t latest_ns) {
  using wire::Type;
  if (event.time_ns < origin_ns_ || event.time_ns > latest_ns) {
    ++unreadable_;
    return;
  }
  event.time_ns -= origin_ns_;
  if (event.type == Type::leave || event.type == Type::wait || event.type == Type::step)
    rank_.last_event_ns = event.time_ns;
  switch (event.type) {
    case Type::site: {
      const size_t cut = std::min(text.find('\0'), text.size());
      const Location place{.file = std::string(text.substr(0, cut)),
                           .line = static_cast<int>(event.b),
                           .function = std::string(text.substr(std::min(cut + 1, text.size())))};
      if (event.site <= kMaxDefinitions) definitions_.sites[event.site] = locations_.complete(place);
      return;
    }
    case Type::name:
      if (event.site <= kMaxDefinitions) definitions_.names[event.site] = text.substr(0, 256);
      return;
    case Type::note:
      return read_note(event, text);
    case Type::stall: {
      StallNote note{.seconds = static_cast<double>(event.b) / 1e9, .stack = std::string(text)};
      note.time_ns = event.time_ns;
      if (definitions_.sites.contains(event.site)) note.location = definitions_.sites[event.site];
      return store_note(without_secrets(stored_note(std::move(note))));
    }
    case Type::kernel:
      if (kernels_.size() < kMaxKernels && event.a >= origin_ns_ && event.a <= latest_ns) kernels_.push_back(event);
      return;
    case Type::window_done:
      return store_window(event);
    default:
      return steps_.feed(event);
  }
}

void ProcessLog::read_note(const wire::Event& event, std::string_view text) {
  Note note;
  try {
    note = without_secrets(from_document<Note>(text));
  } catch (const std::exception&) {
    ++unreadable_;
    return;
  }
  note.time_ns = event.time_ns;
  if (const auto process = note_as<ProcessNote>(note)) return read_process_note(*process);
  if (note.kind == OtherThreadsNote::kKind) {
    if (missing_.size() < kMaxMissing)
      missing_.emplace_back("Several threads train at once, and only one is recorded.");
    return;
  }
  if (const auto failure = note_as<HookFailedNote>(note); failure && missing_.size() < kMaxMissing) {
    missing_.push_back(fmt::format("The hook for {} is off ({}), so its readings are absent.",
                                   failure->hook.value_or("something"), failure->error.value_or("no reason given")));
  }
  if (note.location) note.location = locations_.complete(*note.location);
  store_note(std::move(note));
}

void ProcessLog::read_process_note(const ProcessNote& note) {
  constexpr int64_t kMaxRanks = 10'000'000;
  rank_.rank = static_cast<int>(at_most(note.rank, kMaxRanks).value_or(0));
  rank_.world_size = std::max(1, static_cast<int>(at_most(note.world_size, kMaxRanks).value_or(1)));
  rank_.python_version = note.python.value_or("");
  rank_.torch_version = note.torch.value_or("");
  built_for_ = note.built_for.value_or("");
  gpu_uuid_ = note.uuid.value_or("");
  Device& device = rank_.device;
  device.type = note.device.value_or("");
  if (note.name && !note.name->empty()) device.name = *note.name;
  device.capability = note.capability.value_or("");
  if (const auto cores = at_most(note.cores, kMaxRanks)) device.cores = cores;
  if (note.memory_limit_bytes) device.memory_limit_bytes = note.memory_limit_bytes;
}

void ProcessLog::store_note(Note note) {
  note.step = steps_.current_step();
  const auto model = note_as<ModelNote>(note);
  auto loader = note_as<LoaderNote>(note);
  const NoteCount id = model ? model->id : loader ? loader->id : std::nullopt;
  const auto known = id ? note_keys_.find({note.kind, *id}) : note_keys_.end();
  if (known == note_keys_.end()) {
    if (notes_by_kind_.size() >= kMaxNoteKinds && !notes_by_kind_.contains(note.kind)) return;
    int& count = notes_by_kind_[note.kind];
    if (count == kMaxNotesOfKind) return;
    ++count;
  }
  const int64_t key = known != note_keys_.end() ? known->second : next_note_key_++;
  if (id) note_keys_[{note.kind, *id}] = key;
  if (loader) {
    loader->training = id && steps_.trains(*id);
    idle_loaders_.erase(key);
    if (id && loader->training.is_false()) idle_loaders_[key] = *loader;
    note = stored_note(*loader);
  }
  writer_.put_note(process_, key, note);
}

void ProcessLog::store_window(const wire::Event& done) {
  KernelWindow window = steps_.window();
  window.kernel_count = done.a;
  window.busy_ns = done.b;
  std::map<uint32_t, uint32_t> names;
  for (const wire::Event& kernel : std::exchange(kernels_, {})) {
    if (windows_ >= kWindowsWithKernels) break;
    const auto [name, is_new] = names.try_emplace(kernel.site, static_cast<uint32_t>(names.size()));
    if (is_new) window.names.push_back(definitions_.name(kernel.site));
    window.kernels.push_back({kernel.a - origin_ns_, kernel.b, name->second});
  }
  if (window.steps > 0 && window.busy_ns > 0) writer_.put_window(process_, windows_++, window);
}

void ProcessLog::write(bool with_sites) {
  steps_.write(with_sites);
  std::erase_if(idle_loaders_, [this](auto& entry) {
    LoaderNote loader = entry.second;
    loader.training = steps_.trains(*loader.id);
    if (loader.training.is_true()) writer_.put_note(process_, entry.first, stored_note(loader));
    return loader.training.is_true();
  });
  rank_.source = steps_.step_count() > 0 ? steps_.source() : StepSource::none;
  rank_.peak_process_bytes = std::max(rank_.peak_process_bytes, steps_.peak_process_bytes());
  writer_.put_rank(process_, rank_);
}

void ProcessLog::finish() {
  steps_.finish();
  write(true);
  writer_.end_process(process_);
}

}  // namespace torchpulse
