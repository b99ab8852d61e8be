// A ring's slots, through the recorder and the file to every report.
#include <bit>
#include <memory>

#include "base/clock.h"
#include "fuzz/targets.h"
#include "record/process_log.h"
#include "wire/ring.h"

namespace torchpulse::fuzz {
namespace {

using wire::Call;
using wire::Event;
using wire::Type;

class Script {
 public:
  void add(Event event, std::string text = "") {
    event.time_ns = time_ns_ += kMillisecond;
    if (event.has_text()) event.a = std::ssize(text);
    text.resize(wire::slots_for_text(text.size()) * sizeof(Event));
    slots += std::string(reinterpret_cast<const char*>(&event), sizeof(event)) + text;
  }

  void span(Call call, uint8_t flags, int64_t a, int64_t b = 0) {
    add({.type = Type::enter, .call = call, .flags = flags, .site = 1, .a = a, .b = b});
    add({.type = Type::leave, .call = call, .a = 16});
  }

  void step(int64_t number, StepSource source) {
    const int64_t loss = std::bit_cast<int64_t>(1.0 / static_cast<double>(number));
    span(Call::next, 0, 1);
    add({.type = Type::wait, .call = Call::to, .flags = wire::kUpload, .site = 1, .a = 1000, .b = 4096});
    add({.type = Type::phase_enter, .site = 1});
    if (source >= StepSource::forward)
      span(Call::forward, wire::kModel | wire::kGradients | wire::kTrainingMode, 2, 16);
    add({.type = Type::phase_leave, .site = 1});
    add({.type = Type::loss, .a = number, .b = loss});
    if (source >= StepSource::backward) span(Call::backward, wire::kAccumulates, number);
    if (source >= StepSource::optimizer) span(Call::step, 0, 3);
    add({.type = Type::wait, .call = Call::item, .flags = wire::kHasValue, .site = 1, .a = 1000, .b = loss});
    if (source == StepSource::explicit_call) add({.type = Type::step, .a = 16, .b = number});
    if (number % 4 == 0) rare_events(number);
  }

  std::string slots;

 private:
  void rare_events(int64_t number) {
    add({.type = Type::scalar, .site = 1, .a = number});
    add({.type = Type::sample, .site = 1});
    add({.type = Type::gpu_stall, .a = 1000});
    for (const Type type : {Type::memory, Type::memory_peak, Type::process_size}) {
      add({.type = type, .a = number << 24, .b = 1 << 30});
    }
    span(Call::save, 0, 0);
    span(Call::iter, 0, 1);
    add({.type = Type::window_end, .a = 4});
    const auto table = [this](wire::Table kind, const char* rows) {
      add({.type = Type::table, .site = static_cast<uint32_t>(kind)}, rows);
    };
    table(wire::Table::work, "1 1 1 1 2 1 3 4 900 4 5000 800\n");
    table(wire::Table::idle, "1 700\n");
    table(wire::Table::kernels, "100 900 1 1 2\n");
    table(wire::Table::spans, "0 9000 0 0 0 0\n50 20 2 2 1 1\n");
    table(wire::Table::gpu_steps, "100 3 0 900 10 300 500 100\n");
    add({.type = Type::window_done, .a = 1, .b = 1000});
    add({.type = Type::window_begin});
  }

  int64_t time_ns_ = kSecond;
};

}  // namespace

std::vector<std::string> event_seeds() {
  using namespace std::string_literals;
  std::vector<std::string> seeds;
  for (size_t source = 1; source < kStepSourceNames.size(); ++source) {
    Script script;
    script.add({.type = Type::note}, R"({"kind": "process", "fields": {"device": "cuda", "rank": 0, "cores": 8}})");
    script.add({.type = Type::note}, R"({"kind": "loader", "fields": {"id": 1, "batch_size": 16, "num_workers": 2}})");
    script.add({.type = Type::site, .site = 1, .b = 12}, "train.py\0main"s);
    script.add({.type = Type::name, .site = 1}, "augment");
    for (int64_t number = 1; number <= 24; ++number) script.step(number, static_cast<StepSource>(source));
    script.add({.type = Type::stall, .site = 1, .b = 20 * kSecond}, "train.py:12 in main");
    seeds.push_back(script.slots);
  }
  return seeds;
}

bool fuzz_events(std::string_view input) {
  constexpr int64_t kLatest = 400 * 86400 * kSecond;
  static const auto ring = std::make_unique<wire::Ring>();
  ring->head = std::min<uint64_t>(input.size() / sizeof(Event), wire::kSlots);
  input.copy(reinterpret_cast<char*>(ring->slots.data()), ring->head * sizeof(Event));

  const TemporaryFolder folder;
  RunWriter writer(folder.path() / "run.db", {.duration_ns = 2 * kSecond, .status = Status::finished});
  Locations locations(folder.path());
  ProcessLog log(writer, locations, 0, 1, kSecond);
  int events = 0;
  wire::RingReader(ring.get()).drain([&](const Event& event, std::string_view text) {
    log.feed(event, text, kLatest);
    if (++events % 128 > 0) return;
    log.write(true);
    writer.commit();
  });
  log.finish();
  writer.commit();
  // No garbage may make the run unreadable, so an Error here is a fault.
  present_run(folder.path());
  return true;
}

}  // namespace torchpulse::fuzz
