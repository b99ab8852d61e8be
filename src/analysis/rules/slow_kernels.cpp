#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/gpu_account.h"
#include "analysis/recipe_status.h"
#include "analysis/rules/lost_time.h"
#include "analysis/rules/rules.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// Work that belongs together, with its amounts for one step.
struct Hotspot {
  std::vector<const PlacedWork*> rows;
  double time = 0, launches = 0, flops = 0, bytes = 0, time_at_peak = 0;
  bool knows_peak = true;

  void add(const PlacedWork& work) {
    rows.push_back(&work);
    time += work.time;
    launches += work.launches;
    flops += work.flops;
    bytes += work.bytes;
    time_at_peak += work.time_at_peak.value_or(0);
    knows_peak = knows_peak && (work.time_at_peak || work.flops == 0);
  }

  template <typename Test>
  double share_that(Test test) const {
    double sum = 0;
    for (const PlacedWork* work : rows) sum += test(*work) ? work->time : 0;
    return sum / time;
  }

  // A row with the key under which most of the time falls.
  template <typename Key>
  const PlacedWork& main_by(Key key) const {
    std::map<decltype(key(*rows[0])), double> times;
    for (const PlacedWork* work : rows) times[key(*work)] += work->time;
    return **std::max_element(rows.begin(), rows.end(),
                              [&](auto* a, auto* b) { return times[key(*a)] < times[key(*b)]; });
  }

  std::optional<Location> line() const {
    const Location* line = main_by([](const PlacedWork& it) { return it.line; }).line;
    return line ? std::optional(*line) : std::nullopt;
  }
  std::string op() const {
    return printable(main_by([](const PlacedWork& it) { return it.op; }).op);
  }
};

std::string time_words(const RuleInput& input, const Hotspot& spot, double all_time) {
  return fmt::format("{}{} of the GPU's time ({} a step)", input.on_mps() ? "about " : "",
                     format_share(spot.time / all_time), format_duration(spot.time / all_time * *input.step.gpu));
}

std::string attention_advice(const RuleInput& input, const Hotspot& spot) {
  if (spot.op() == "scaled_dot_product_attention") {
    return "F.scaled_dot_product_attention has fallen back to its plain form. Its fused kernels need tensors of four "
           "dimensions, no float64, and a head size that is a multiple of 8; check also that sdpa_kernel() has not "
           "switched them off.";
  }
  const bool is_library = spot.line() && contains_any(spot.line()->file, {"/transformers/"});
  const bool is_built_in = spot.share_that([](auto& it) { return it.layer_class == "MultiheadAttention"; }) > 0.5;
  const std::string remedy = is_library    ? "Load the model with attn_implementation=\"sdpa\""
                             : is_built_in ? "Pass need_weights=False to nn.MultiheadAttention"
                                           : "Use F.scaled_dot_product_attention(q, k, v) in place of these lines";
  return remedy + (input.on_mps() ? ". On a Mac that saves most in inference, so measure it."
                                  : ", which never stores the scores.");
}

Findings attention_finding(const RuleInput& input, const Hotspot& spot, double all_time) {
  constexpr double kLeastShare = 0.2;
  // A fused kernel computes the scores again in the backward pass, and reaches about this share of the peak.
  constexpr double kRecomputed = 14.0 / 12, kFusedPeakShare = 0.3;
  // MPS has no fused attention for training, so there the plain form is nobody's fault.
  if (spot.time < kLeastShare * all_time || (input.on_mps() && spot.op() == "scaled_dot_product_attention")) return {};
  const bool is_half = spot.share_that([](auto& it) { return it.flops > 0 && it.arithmetic != Arithmetic::half; }) == 0;
  const bool knows_gain = input.on_cuda() && is_half && spot.knows_peak;
  const double products = spot.share_that([](auto& it) { return it.flops > 0; }) * spot.time;
  const double needed = knows_gain ? kRecomputed * spot.time_at_peak / kFusedPeakShare : products;
  std::optional<Finding> finding = time_finding(input, (spot.time - needed) / all_time * *input.step.gpu);
  if (!finding) return {};
  if (!knows_gain) finding->expected_speedup.reset();
  finding->location = spot.line();
  finding->evidence = fmt::format(
      "Attention that writes out its whole matrix of scores takes {}. Memory traffic bounds it: it moves {} a step.",
      time_words(input, spot, all_time), format_bytes(spot.bytes));
  finding->advice = attention_advice(input, spot);
  return {*finding};
}

// The remedy for a known cause, or nothing.
std::string known_remedy(const RuleInput& input, const Hotspot& spot, bool is_far_from_limits) {
  const auto mostly = [&spot](auto test) { return spot.share_that(test) > 0.5; };
  if (mostly([](auto& it) { return it.arithmetic == Arithmetic::float64; }))
    return "It computes in float64, which NumPy's arrays bring in. Convert with .float(), unless you need the digits.";
  if (mostly([](auto& it) { return contains_any(it.kernel, {"indexing_backward_kernel"}); }) && is_far_from_limits)
    return "The gradient of x[indices] is slow when indices repeat. Use F.embedding(indices, x) or x.index_select().";
  if (mostly([](auto& it) {
        return it.arithmetic == Arithmetic::half && contains_any(it.kernel, {"align1", "align2"});
      }))
    return "A size of this product is no multiple of 8, so a slow kernel does it. Pad it, to a multiple of 64.";
  if (mostly([](auto& it) { return it.phase == Phase::optimizer; })) {
    const auto optimizer = last_note<OptimizerNote>(input.rank);
    const bool can_fuse = optimizer && optimizer->fused.is_false() && input.backend.supports(Feature::fused_adam) &&
                          (optimizer->class_name == "Adam" || optimizer->class_name == "AdamW");
    if (!can_fuse || recipe_settles(input.info, input.rank, "fused_optimizer")) return "";
    const auto option = input.option(TrainingOption::fused_optimizer);
    return (option ? "Set " + option->argument() : "Pass fused=True to " + *optimizer->class_name) +
           ", so that it passes over its state once.";
  }
  std::set<std::string_view> passes;
  for (const PlacedWork* work : spot.rows) {
    if (work->flops == 0 && work->time > spot.time / 50) passes.insert(work->op);
  }
  if (passes.size() < 3 || !mostly([](auto& it) { return it.flops == 0; }) ||
      !input.backend.supports(Feature::compile_training) || input.on_mps())
    return "";
  return "Each of its operators reads and writes whole tensors. torch.compile can fuse them into one pass, and so does "
         "a built-in function, if PyTorch has one for this.";
}

Findings hotspot_finding(const RuleInput& input, const Hotspot& spot, const std::string& subject, double all_time) {
  constexpr double kLeastShare = 0.4, kFar = 0.1, kVeryFar = 0.02, kShortKernel = 20 * kMicrosecond;
  if (spot.time < kLeastShare * all_time || spot.time < kShortKernel * spot.launches) return {};
  const auto bandwidth = peaks_of(input.rank).bandwidth;
  const bool knows_limits = bandwidth && spot.knows_peak && spot.bytes > 0;
  const double of_traffic = knows_limits ? spot.bytes / *bandwidth * kSecond / spot.time : 1;
  const double of_peak = spot.time_at_peak / spot.time, reached = std::max(of_traffic, of_peak);
  const std::string remedy = known_remedy(input, spot, reached < kFar);
  if (remedy.empty() && reached >= kFar) return {};
  // What a remedy leaves is not known.
  std::optional<Finding> finding = time_finding(input, spot.time / 2 / all_time * *input.step.gpu);
  if (!finding) return {};
  finding->expected_speedup.reset();
  if (remedy.empty() && reached >= kVeryFar) finding->severity = Severity::info;
  finding->location = spot.line();
  finding->evidence =
      fmt::format("{} takes {}, most of it in {}.", subject, time_words(input, spot, all_time), spot.op());
  if (knows_limits) {
    finding->evidence +=
        fmt::format(" It reaches {} of the GPU's peak arithmetic and {} of its memory bandwidth, so {}.",
                    format_share(std::min(of_peak, 1.0)), format_share(std::min(of_traffic, 1.0)),
                    reached < kFar         ? "neither bounds it"
                    : of_traffic > of_peak ? "memory traffic bounds it"
                                           : "arithmetic bounds it");
  }
  finding->advice = remedy.empty() ? "No remedy is known for this. Try another way to compute it, or other sizes: a "
                                     "kernel so far from both limits is often a general one for a rare case."
                                   : remedy;
  return {*finding};
}

}  // namespace

Findings slow_kernels(const RuleInput& input) {
  if (!input.step.gpu || !is_gpu_bound(input.summary) || input.summary.gpu_source == "sensors") return {};
  const std::vector<PlacedWork> rows = placed_work(input.rank);
  Hotspot attention;
  // A layer's own operators, or those of one line outside the model.
  std::map<std::tuple<std::string_view, std::string_view, int>, Hotspot> spots;
  double all_time = 0;
  for (const PlacedWork& work : rows) {
    all_time += work.time;
    if ((work.traits & kUncounted) != 0 || work.phase == Phase::transfer || work.time <= 0) continue;
    if ((work.traits & kOfAttentionScores) != 0) {
      attention.add(work);
    } else if (!work.layer.empty() || work.line) {
      spots[work.layer.empty() ? std::tuple(work.layer, std::string_view(work.line->file), work.line->line)
                               : std::tuple(work.layer, std::string_view(), 0)]
          .add(work);
    }
  }
  Findings findings = attention.rows.empty() ? Findings() : attention_finding(input, attention, all_time);
  for (const auto& [place, spot] : spots) {
    const std::string_view layer = std::get<0>(place);
    for (Finding& finding :
         hotspot_finding(input, spot, layer.empty() ? "This line" : "The layer " + printable(layer), all_time))
      findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace torchpulse::rules
