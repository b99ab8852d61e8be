#include "sensors/apple/decode/rails.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/clock.h"

namespace torchpulse::apple {
namespace {

constexpr double kMostWatts = 600;  // an Ultra's whole chip draws under 300
constexpr double kMostBytesPerSecond = 5e12;
// A batch is followed by a tail of about 20 ms, too short to stand for the time until the next one.
constexpr double kShortestSpanSeconds = 0.05;
// Batches come up to 2.1 s apart.
constexpr int64_t kLongestHoldNs = 5 * kSecond;

const Absent kStalled{"its counter has stalled, as some do on macOS 27"};

using Ranks = std::array<std::vector<Meter::Rate>, kRailRanks>;

Maybe<double> add_up(const std::vector<Meter::Rate>& rates, bool may_be_zero, double most) {
  double sum = 0;
  for (const Meter::Rate& rate : rates) {
    if (!rate.per_second.value && !(rate.still && may_be_zero)) return rate.per_second;
    sum += rate.per_second.value.value_or(0);
  }
  if (sum == 0 && !may_be_zero) return kStalled;
  if (sum > most) return Absent{"its counter gives an absurd rate"};
  return sum;
}

// The best rank that gives a value, else the reason of the best that exists.
Maybe<double> rail_rate(const Ranks& ranks, bool may_be_zero, double most) {
  std::optional<Maybe<double>> first;
  for (const auto& rates : ranks) {
    if (rates.empty()) continue;
    Maybe<double> sum = add_up(rates, may_be_zero, most);
    if (sum.value) return sum;
    if (!first) first = sum;
  }
  return first.value_or(Absent{"IOReport has no counter for it on this machine"});
}

}  // namespace

Meter::Rate Meter::advance(const Channel& channel, int64_t time_ns, double tick_hz, bool never_rests) {
  const std::optional<double> scale = unit_scale(channel);
  if (!scale) return {Absent{"its counter has an unknown unit"}};
  if (channel.value.value_or(-1) < 0) return {Absent{"IOReport marks its counter as invalid"}};
  const Point now{*channel.value, std::max<int64_t>(channel.published_ticks.value_or(-1), -1), time_ns};
  const std::optional<Point> last = std::exchange(last_, now);
  if (!last || now.count < last->count || now.time_ns <= last->time_ns) {
    base_ = now;
    held_.reset();
    return {last ? Absent{"its counter was reset"} : kNeedsTwoSamples};
  }
  const double gap_s = static_cast<double>(now.time_ns - last->time_ns) / kSecond;
  Rate rate{rate_at(now, gap_s, tick_hz, never_rests), now.count == last->count};
  if (rate.per_second.value) *rate.per_second.value *= *scale;
  return rate;
}

Maybe<double> Meter::rate_at(const Point& now, double gap_s, double tick_hz, bool never_rests) {
  const auto counted = static_cast<double>(now.count - base_->count);
  const int64_t elapsed_ns = now.time_ns - base_->time_ns;
  // A publication time that stands still while the count rises is not one.
  const bool timed = base_->ticks >= 0 && now.ticks > 0 && (now.ticks > base_->ticks || counted == 0);
  const double span_s =
      timed ? static_cast<double>(now.ticks - base_->ticks) / tick_hz : static_cast<double>(elapsed_ns) / kSecond;
  if (!timed && counted == 0 && never_rests) return 0.0;  // base_ stays, so that a burst is spread over the pause
  if (span_s >= std::min(kShortestSpanSeconds, gap_s / 2)) {
    base_ = now;
    held_ = counted / span_s;
  } else if (elapsed_ns > kLongestHoldNs) {
    return kStalled;
  } else if (!held_) {
    return Absent{"macOS has not published its counter since the first sample"};
  }
  return *held_;
}

RailRates Rails::advance(const StaticInfo& facts, const Sample& sample, bool gpu_idle) {
  const double tick_hz = ticks_per_second(lookup(facts.sysctl, "hw.tbfrequency"));
  std::map<Rail, Ranks> rails;
  std::map<std::pair<std::string, std::string>, int> occurrences;
  for (const Channel& channel : sample.ioreport) {
    const std::optional<RailRole> role = rail_role(channel);
    if (!role) continue;
    Meter& meter = meters_[{channel.group, channel.name, occurrences[{channel.group, channel.name}]++}];
    const bool of_gpu = role->rail == Rail::gpu || role->rail == Rail::bandwidth;
    const bool never_rests = of_gpu ? !gpu_idle : role->rail != Rail::ane;
    Meter::Rate rate = meter.advance(channel, sample.time_of("ioreport"), tick_hz, never_rests);
    // A GPU that was off used nothing, whatever it last published. A counter that never counted proves nothing.
    if (of_gpu && gpu_idle && rate.still) rate = channel.value > 0 ? Meter::Rate{0.0} : Meter::Rate{kStalled};
    rails[role->rail][role->rank].push_back(std::move(rate));
  }
  Maybe<double> cpu = rail_rate(rails[Rail::cpu], false, kMostWatts);
  Maybe<double> dram = rail_rate(rails[Rail::dram], false, kMostWatts);
  // The Neural Engine mostly rests, so its zero is true only while the counters published with it move.
  Maybe<double> ane = rail_rate(rails[Rail::ane], cpu.value || dram.value, kMostWatts);
  Maybe<double> bandwidth = rail_rate(rails[Rail::bandwidth], gpu_idle, kMostBytesPerSecond);
  if (bandwidth.value) *bandwidth.value /= 1e9;
  return {rail_rate(rails[Rail::gpu], gpu_idle, kMostWatts), std::move(cpu), std::move(ane), std::move(dram),
          std::move(bandwidth)};
}

}  // namespace torchpulse::apple
