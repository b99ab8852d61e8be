// Plays the events that a training script would cause, through the recorder and the store.
#pragma once

#include <bit>

#include "analysis/segments.h"
#include "base/clock.h"
#include "record/process_log.h"
#include "store/reader.h"

namespace torchpulse::testing {

// Each call takes the milliseconds that it is given, and the line of a call is its site.
class Script {
 public:
  using Call = wire::Call;
  using Type = wire::Type;
  static constexpr uint8_t kTraining = wire::kModel | wire::kGradients | wire::kTrainingMode;
  static constexpr uint8_t kEvaluating = wire::kModel;

  Script() : writer_(folder_.path() / "run.db", {.status = Status::finished}), log_(writer_, locations_, 0, 1, 0) {}

  void send(wire::Event event, std::string_view text = {}) {
    const bool has_line = event.type == Type::enter || event.type == Type::wait || event.type == Type::sample;
    if (has_line && event.site != 0 && defined_.insert(event.site).second) {
      log_.feed({.time_ns = now_, .type = Type::site, .site = event.site, .b = event.site}, "train.py", now_);
    }
    event.time_ns = now_;
    log_.feed(event, text, now_);
  }
  void pass(double ms) { now_ += static_cast<int64_t>(ms * kMillisecond); }
  void enter(wire::Event event) {
    event.type = Type::enter;
    event.depth = static_cast<uint8_t>(open_.size());
    open_.push_back(event.call);
    send(event);
  }
  void leave(uint8_t flags = 0, int64_t value = 0) {
    const Call call = open_.back();
    open_.pop_back();
    send({.type = Type::leave, .call = call, .depth = static_cast<uint8_t>(open_.size()), .flags = flags, .a = value});
  }
  void span(const wire::Event& event, double ms, uint8_t flags = 0, int64_t value = 0) {
    enter(event);
    pass(ms);
    leave(flags, value);
  }

  void iter(double ms, int64_t loader = 1) { span({.call = Call::iter, .site = line(10, loader), .a = loader}, ms); }
  void next(double ms, int64_t size, int64_t loader = 1) {
    span({.call = Call::next, .site = line(10, loader), .a = loader}, ms, 0, size);
  }
  void exhaust(double ms, int64_t loader = 1) {
    span({.call = Call::next, .site = line(10, loader), .a = loader}, ms, wire::kFailed);
  }
  void forward(double ms, int64_t size = 8, int64_t module = 1, uint8_t flags = kTraining) {
    span({.call = Call::forward, .flags = flags, .site = flags == kTraining ? 20U : 21U, .a = module, .b = size}, ms);
  }
  void backward(double ms, double loss = 1, uint8_t flags = wire::kAccumulates, uint32_t site = 30) {
    span({.call = Call::backward, .flags = flags, .site = site, .a = value(loss)}, ms);
  }
  void optimize(double ms, int64_t optimizer = 1) { span({.call = Call::step, .site = 40, .a = optimizer}, ms); }
  void save(double ms) { span({.call = Call::save, .site = 50}, ms); }
  void read(double ms, uint32_t site = 60, double result = 0, uint8_t flags = 0) {
    pass(ms);
    send({.type = Type::wait,
          .call = Call::item,
          .flags = static_cast<uint8_t>(flags | wire::kHasValue),
          .site = site,
          .a = static_cast<int64_t>(ms * kMillisecond),
          .b = std::bit_cast<int64_t>(result)});
  }
  // Forward 2 ms, backward 3 ms, optimizer 1 ms.
  void train(double loss = 1, int64_t id = 1) {
    forward(2, 8, id);
    backward(3, loss);
    optimize(1, id);
  }
  // Reports a loss or a scalar, and returns its number.
  int64_t value(double number) {
    send({.type = Type::loss, .a = ++values_, .b = std::bit_cast<int64_t>(number)});
    return values_;
  }

  int64_t now() const { return now_; }
  // What a reader sees while it runs, and once it has ended.
  Run run_so_far(const LoadOptions& options = {}) {
    log_.write(true);
    writer_.commit();
    return load_run(folder_.path(), options);
  }
  Run ended_run() {
    log_.finish();
    return run_so_far();
  }
  // The same, of the steps that the run's count is of.
  Rank so_far() { return counted_view(run_so_far()).main(); }
  Rank end() { return counted_view(ended_run()).main(); }
  std::vector<std::string> missing() const { return log_.missing(); }

 private:
  static uint32_t line(uint32_t base, int64_t loader) { return base + static_cast<uint32_t>(loader); }

  TemporaryFolder folder_;
  RunWriter writer_;
  Locations locations_{"/project"};
  ProcessLog log_;
  std::set<uint32_t> defined_;
  std::vector<Call> open_;
  int64_t now_ = kSecond, values_ = 0;
};

inline double ms_in(const Step& step, Phase phase) { return static_cast<double>(step.phase_ns[phase]) / kMillisecond; }

}  // namespace torchpulse::testing
