#include "analysis/rules/own_work.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "analysis/rules/source_clues.h"
#include "base/words.h"

namespace torchpulse::rules {
namespace {

Clue saving_clue(const Location& location) {
  if (line_calls(location.source(),
                 {"np.save", "numpy.save", "pickle.dump(", "joblib.dump(", "dill.dump(", "jit.save(", "onnx.export("}))
    return Clue::call;
  const std::vector<std::string> words = name_words(location.function);
  if (!any_word_in(words, "save checkpoint ckpt")) return Clue::none;
  if (any_word_in(words, "load train forward eval evaluate plot fig figure image images sample samples"))
    return Clue::none;
  const bool saves = has_word("save write dump", words.front());
  const bool state = has_word("save model checkpoint ckpt state weights snapshot", words.back());
  return saves && state ? Clue::idiom : Clue::none;
}

bool is_loading_idiom(const std::vector<std::string>& words) {
  const std::string& verb = words.front();
  const std::string& noun = words.back();
  if (has_word("batch batches minibatch minibatches", noun))
    return has_word("get next sample draw make build prepare load read fetch collate", verb) && words.size() > 1;
  if (has_word("load read fetch", verb))
    return has_word("data dataset sample example item image file shard audio frame", noun);
  return has_word("collate augment preprocess tokenize", verb);
}

Clue loading_clue(const Location& location) {
  if (saving_clue(location) != Clue::none) return Clue::none;
  if (line_calls(location.source(),
                 {"np.load", "numpy.load", "torch.load(", "torchaudio.load(", "librosa.load(", "pickle.load(",
                  "Image.open(", "imread(", "read_csv(", "read_parquet(", "read_table(", "read_image(", ".read_bytes(",
                  ".read_text(", ".read(", "tokenizer("}))
    return Clue::call;
  if (has_word("__getitem__ __getitems__ __next__ __iter__", location.function)) return Clue::idiom;
  const std::vector<std::string> words = name_words(location.function);
  const bool computes = words.empty() || has_word("train fit run", words.front()) ||
                        any_word_in(words, "loss step eval evaluate norm grad gradient sgd forward predict update");
  if (!computes && is_loading_idiom(words)) return Clue::idiom;
  return line_calls(location.source(), {"get_batch(", "next_batch("}) ? Clue::idiom : Clue::none;
}

OwnWork own_work(const RuleInput& input, Clue (*clue_of)(const Location&)) {
  OwnWork own;
  double sampled = 0, in_work = 0;
  for (const Site& site : input.rank.sites) {
    if (site.call != "sampled") continue;
    sampled += static_cast<double>(site.time_ns);
    if (site.calls < kFewestSightings) continue;
    const Clue clue = clue_of(site.location);
    if (clue == Clue::none) continue;
    in_work += static_cast<double>(site.time_ns);
    if (own.site && site.time_ns <= own.site->time_ns) continue;
    own.site = &site;
    own.clue = clue;
  }
  if (in_work > 0) own.time = input.step.phase[Phase::other] * in_work / sampled;
  return own;
}

}  // namespace

bool makes_batches(const Location& location) { return loading_clue(location) != Clue::none; }

bool saves_state(const Location& location) { return saving_clue(location) != Clue::none; }

OwnWork own_batches(const RuleInput& input) { return own_work(input, loading_clue); }

OwnWork own_saves(const RuleInput& input) { return own_work(input, saving_clue); }

std::string guess_sentence(std::string_view what_it_does) {
  return fmt::format(" Judging only by the names, it probably {}.", what_it_does);
}

void word_as_guess(const OwnWork& work, Finding& finding) {
  if (work.clue != Clue::call) finding.advice = "If it does: " + finding.advice;
}

}  // namespace torchpulse::rules
