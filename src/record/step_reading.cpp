#include "record/step_reading.h"

#include <algorithm>

#include "base/text.h"

namespace torchpulse {
namespace {

std::optional<Phase> built_in_phase(const std::string& name) {
  const auto* found = std::find(kPhaseNames.begin(), kPhaseNames.end(), name);
  return found == kPhaseNames.end() ? std::nullopt : std::optional(static_cast<Phase>(found - kPhaseNames.begin()));
}

}  // namespace

StepReading::StepReading(RunWriter& writer, int process, const Definitions& definitions, NoteSink note_sink)
    : writer_(writer),
      process_(process),
      definitions_(definitions),
      note_sink_(std::move(note_sink)),
      state_{steps::StepBuilder([this](const steps::StepPart& step) { store_step(step); },
                                [this](uint32_t name) { return built_in_phase(definitions_.name(name)); }),
             steps::LateValues([this](uint32_t name, Point point) { store_value(name, point); })} {}

void StepReading::apply(const wire::Event& event) {
  changed_ = true;
  state_.builder.feed(event);
  switch (event.type) {
    case wire::Type::loss: {
      const auto loss = wire::Loss::from(event);
      return state_.values.deliver(loss.number, loss.value);
    }
    case wire::Type::scalar: {
      const auto scalar = wire::Scalar::from(event);
      if (scalar.name != 0) state_.values.await(scalar.name, state_.builder.current_step(), {.parts = {scalar.number}});
      return;
    }
    case wire::Type::memory:
    case wire::Type::memory_peak:
    case wire::Type::process_size:
      return add_memory(event);
    case wire::Type::window_begin:
      state_.window = {.start_ns = event.time_ns, .first_step = state_.builder.current_step() + 1};
      return;
    case wire::Type::window_end:
      state_.window.end_ns = event.time_ns;
      if (state_.window.first_step > 0) state_.window.steps = wire::WindowEnd::from(event).steps;
      return;
    case wire::Type::note:
      return note_sink_(event.site, state_.builder.current_step());
    default:
      return;
  }
}

void StepReading::add_memory(const wire::Event& event) {
  MemorySample& sample = state_.memory;
  if (event.type == wire::Type::process_size) {
    sample.time_ns = event.time_ns;
    sample.step = state_.builder.current_step();
    sample.process_bytes = wire::ProcessSize::from(event).bytes;
    writer_.add_memory(process_, sample);
    state_.last_memory = std::exchange(sample, {});
    return;
  }
  const auto memory = wire::Memory::from(event);
  if (memory.is_peak) {
    // The script can reset PyTorch's peaks.
    sample.peak_allocated_bytes = std::max(memory.allocated_bytes, state_.last_memory.peak_allocated_bytes);
    sample.peak_reserved_bytes = std::max(memory.reserved_bytes, state_.last_memory.peak_reserved_bytes);
  } else {
    sample.allocated_bytes = memory.allocated_bytes;
    sample.reserved_bytes = memory.reserved_bytes;
  }
}

void StepReading::begin_segment(const loops::StepRule& rule) {
  constexpr size_t kMaxLoaders = 4096;
  const StepSource ended = source();
  state_.builder.end_segment();
  if (state_.segment.steps() > 0) {
    store_segment({}, true);
    ++state_.segment_index;
    const auto& loaders = state_.builder.loaders();
    if (ended == state_.best_source && state_.best_loaders.size() < kMaxLoaders)
      state_.best_loaders.insert(loaders.begin(), loaders.end());
  }
  state_.builder.begin_segment(rule);
  state_.segment = {rule.source, state_.steps};
  provisional_steps_ = 0;
  changed_ = true;
}

void StepReading::store_step(const steps::StepPart& step) {
  const int64_t number = state_.steps++;
  if (source() > state_.best_source) state_.best_loaders.clear();
  state_.best_source = std::max(state_.best_source, source());
  state_.latest_source = source();
  StepTotals& totals = state_.totals[static_cast<size_t>(source())];
  ++totals.steps;
  totals.time_ns += step.step.duration_ns();
  totals.samples += step.step.samples;
  writer_.add_step(process_, step.step);
  state_.values.await(0, number, step.loss);
  state_.segment.add(step);
  if (step.named_ns.empty()) return;
  std::map<uint32_t, int64_t> named;
  for (const auto& [name, ns] : step.named_ns) named[name] += ns;
  for (const auto& [name, ns] : named) {
    if (name != 0) writer_.add_named_phase(process_, definitions_.name(name), {number, static_cast<double>(ns)});
  }
}

void StepReading::store_value(uint32_t name, Point point) {
  if (name != 0) return writer_.add_scalar(process_, definitions_.name(name), point);
  writer_.add_loss(process_, point);
  state_.totals[static_cast<size_t>(state_.latest_source)].loss = point.value;
}

void StepReading::store_segment(const std::vector<steps::StepPart>& further, bool with_sites) {
  writer_.put_segment(process_, state_.segment_index,
                      state_.segment.describe(further, state_.builder.loaders(), definitions_));
  if (!with_sites) return;
  state_.segment.sites().write_changes([this](int64_t key, Site site, uint32_t line) {
    const auto location = definitions_.sites.find(line);
    if (location == definitions_.sites.end()) return;
    site.location = location->second;
    site.segment = state_.segment_index;
    writer_.put_site(process_, key, site);
  });
  state_.segment.stacks().write_changes(
      [this](int64_t key, Stack stack, uint32_t line, uint32_t caller, uint32_t detail) {
        if (definitions_.sites.contains(line)) stack.location = definitions_.sites.at(line);
        if (definitions_.sites.contains(caller)) stack.caller = definitions_.sites.at(caller);
        std::vector<std::string> texts = split(definitions_.name(detail), '\n');
        texts.resize(3);
        stack.callee = texts[0];
        stack.role = texts[1];
        stack.part = texts[2];
        stack.segment = state_.segment_index;
        writer_.put_stack(process_, key, stack);
      });
}

void StepReading::write(bool with_sites) {
  if (!std::exchange(changed_, false) && !with_sites) return;
  const std::vector<steps::StepPart> remainder = state_.builder.remainder();
  std::vector<Step> provisional;
  for (const steps::StepPart& part : remainder) {
    Step& step = provisional.emplace_back(part.step);
    const auto loss = state_.values.value_of(part.loss);
    step.has_loss = loss.has_value();
    step.loss = loss.value_or(0);
  }
  provisional_steps_ = std::ssize(provisional);
  writer_.put_provisional_steps(process_, provisional);
  if (state_.segment.steps() + provisional_steps_ > 0) store_segment(remainder, with_sites);
}

void StepReading::restore(const State& state) {
  state_ = state;
  state_.segment.sites().touch();
  state_.segment.stacks().touch();
  provisional_steps_ = 0;
  changed_ = true;
}

StepSource StepReading::best_source() const { return std::max(state_.best_source, latest_source()); }

int64_t StepReading::step_count() const { return totals().steps + provisional_steps_; }

StepTotals StepReading::totals() const {
  StepTotals totals = state_.totals[static_cast<size_t>(latest_source())];
  totals.source = latest_source();
  totals.memory = state_.last_memory;
  return totals;
}

bool StepReading::trains(int64_t loader) const {
  if (source() >= best_source() && state_.builder.loaders().contains(loader)) return true;
  return state_.best_source == best_source() && state_.best_loaders.contains(loader);
}

}  // namespace torchpulse
