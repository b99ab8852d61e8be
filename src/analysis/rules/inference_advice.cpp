// The rules about time advise a loop that trains. A loop that makes tokens has other remedies.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/recipe_status.h"
#include "analysis/rules/rules.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

std::string fixed_cache_words(const Requests& requests) {
  return requests.by_library ? "Pass cache_implementation=\"static\" to generate()"
                             : "Allocate the cache once, at its full length, and mask the rest";
}

std::string steady_shapes_advice(const Requests& requests) {
  if (requests.lack_a_cache && !requests.by_library)
    return "Keep the keys and values in a cache of a fixed length, and give the model only the new token.";
  return fixed_cache_words(requests) + (requests.lack_a_cache ? ", with use_cache=True" : "") +
         ", so that the shapes stay the same.";
}

bool advises_padding(const Finding& finding) { return finding.advice.find("fixed sizes") != std::string::npos; }

std::string launch_advice(const RuleInput& input, const Requests& requests) {
  const std::string batching = "enerate for several prompts in one call, which takes little longer than for one.";
  const bool is_settled = recipe_settles(input.info, input.rank, "static_cache");
  if (!input.backend.supports(Feature::cuda_graphs) || is_settled) return "G" + batching;
  return fmt::format(
      "{}{}. Compiling takes a minute or so, and pays over many requests. Or g{}", fixed_cache_words(requests),
      requests.by_library ? ", which then compiles the decoding and launches a token's kernels at once"
                          : "; then torch.compile(model, mode=\"reduce-overhead\") launches a token's kernels at once",
      batching);
}

void fit_to_generation(const RuleInput& input, const Requests& requests, Finding& finding) {
  if (finding.id == "launch-bound") {
    finding.advice = launch_advice(input, requests);
    if (const auto share = requests.kinds.front().figures.bandwidth_share)
      finding.evidence += fmt::format(" Decoding reaches {} of the memory's bandwidth.", format_share(share));
  } else if (finding.id == "shape-churn" || (finding.id == "memory-growth" && advises_padding(finding))) {
    finding.evidence += " Each token makes the text longer.";
    finding.advice = steady_shapes_advice(requests);
  } else if (finding.id == "sync-bound") {
    finding.advice = "Keep the tokens on the GPU, and look for the end of the text only every few tokens.";
  }
}

}  // namespace

void fit_to_inference(const RuleInput& input, Findings& findings) {
  if (!input.requests) return;
  const Requests& requests = *input.requests;
  // A library's generate() reads each token, which the script cannot change.
  std::erase_if(findings, [&requests](const Finding& finding) {
    return requests.generate && finding.id == "sync-bound" && requests.by_library;
  });
  for (Finding& finding : findings) {
    if (requests.generate) {
      fit_to_generation(input, requests, finding);
    } else if (finding.id == "sync-bound" && finding.advice.find("loss.detach()") != std::string::npos) {
      finding.advice = "Unless each result is needed at once, keep the results on the GPU and read several together.";
    }
    for (const std::string_view words : {"If training does not need it", "so that training does not wait"}) {
      const size_t at = finding.advice.find(words);
      if (at != std::string::npos) finding.advice.replace(at + words.find("training"), 8, "inference");
    }
  }
}

}  // namespace torchpulse::rules
