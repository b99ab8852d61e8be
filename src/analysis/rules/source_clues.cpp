#include "analysis/rules/source_clues.h"

#include <algorithm>
#include <cctype>

#include "base/words.h"

namespace torchpulse::rules {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view without_comment(std::string_view line) { return line.substr(0, line.find('#')); }

bool is_in_name(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) || letter == '_'; }

// for VARIABLE in OVER
struct LoopHead {
  std::string_view variable, over;
};

std::optional<LoopHead> loop_head(std::string_view line) {
  line = without_comment(line);
  const size_t start = line.starts_with("for ") ? 0 : line.find(" for ");
  const size_t in = start == kNowhere ? kNowhere : line.find(" in ", start);
  if (in == kNowhere) return std::nullopt;
  const size_t variable = std::min(line.find("for ", start) + 4, in);
  const std::string_view over = line.substr(in + 4);
  // A body may follow on the same line.
  return LoopHead{line.substr(variable, in - variable), over.substr(0, over.find(": "))};
}

// As in x[i] or x[i, :], but not self.layers[i] or x[:, i].
bool indexes_rows(std::string_view line, std::string_view variable) {
  for (const char* end : {"]", ",", ":"}) {
    const std::string index = "[" + std::string(variable) + end;
    for (size_t at = line.find(index); at != kNowhere; at = line.find(index, at + 1)) {
      size_t name = at;
      while (name > 0 && is_in_name(line[name - 1])) --name;
      if (name < at && (name == 0 || line[name - 1] != '.')) return true;
    }
  }
  return false;
}

bool goes_over_structure(const LoopHead& head) {
  constexpr std::string_view kStructure =
      "layer layers block blocks module modules children head heads expert experts level levels stage stages scale "
      "scales param params parameters weights groups depth t time timestep timesteps step steps seq length horizon "
      "tokens epoch epochs iter iters iteration iterations loader dataloader batches episode episodes chunk chunks "
      "items values keys";
  return any_word_in(name_words(head.variable), kStructure) || any_word_in(name_words(head.over), kStructure);
}

bool goes_over_samples(const LoopHead& head, const Location& location) {
  constexpr std::string_view kOfABatch =
      "batch bs bsz sample samples example examples row rows label labels target targets pred preds predictions "
      "logits image images imgs inputs embeddings anchors boxes pairs";
  if (any_word_in(name_words(head.over), kOfABatch) || any_word_in(name_words(head.variable), kOfABatch)) return true;
  if (!head.over.starts_with("range(")) return false;
  if (line_calls(head.over, {".size(0)", ".shape[0]", "range(B)"})) return true;
  for (size_t i = 0; i < location.context.size(); ++i) {
    const bool is_inside = location.context_line + static_cast<int64_t>(i) >= location.loop_line;
    if (is_inside && indexes_rows(without_comment(location.context[i]), head.variable)) return true;
  }
  return false;
}

bool has_comprehension(const Location& location) {
  return location.line != location.loop_line && loop_head(location.source());
}

}  // namespace

bool line_calls(std::string_view line, std::initializer_list<std::string_view> calls) {
  const std::string_view code = without_comment(line);
  for (const std::string_view call : calls) {
    for (size_t at = code.find(call); at != kNowhere; at = code.find(call, at + 1)) {
      if (at == 0 || !is_in_name(code[at - 1]) || call.starts_with('.')) return true;
    }
  }
  return false;
}

bool mentions_pytorch(std::string_view line) {
  return line_calls(line, {"torch.", "F.", "nn."}) && !line_calls(line, {"torch.from_numpy(np", "torch.tensor(np"});
}

bool calls_collector(std::string_view line) { return line_calls(line, {"collect(", "empty_cache("}); }

std::string library_call_in(std::string_view line) {
  constexpr std::string_view kLibraries =
      "np numpy scipy cv2 pd pandas sklearn plt json pickle zlib gzip bz2 lzma hashlib re os shutil subprocess time "
      "requests faiss";
  // Formulas use these on plain numbers, beside their tensors.
  constexpr std::string_view kOnNumbers = "sqrt log log2 exp prod ceil floor sin cos power time perf_counter monotonic";
  const std::string_view code = without_comment(line);
  for (size_t start = 0, end = 0; start < code.size(); start = end + 1) {
    end = start;
    while (end < code.size() && (is_in_name(code[end]) || code[end] == '.')) ++end;
    const std::string_view name = code.substr(start, end - start);
    const size_t dot = name.find('.');
    if (end == code.size() || code[end] != '(' || dot == kNowhere || dot == 0) continue;
    if (has_word(kLibraries, name.substr(0, dot)) && !has_word(kOnNumbers, name.substr(dot + 1)))
      return std::string(name);
  }
  return "";
}

LoopOver loop_over(const Location& location) {
  const auto head = loop_head(has_comprehension(location) ? location.source() : std::string_view(location.loop));
  if (!head) return LoopOver::nothing;
  if (goes_over_structure(*head)) return LoopOver::structure;
  return goes_over_samples(*head, location) ? LoopOver::samples : LoopOver::unknown;
}

Location loop_start(const Location& location) {
  if (has_comprehension(location) || location.loop_line == 0) return location;
  Location start = location;
  start.line = location.loop_line;
  if (start.source().empty()) {
    start.context_line = start.line;
    start.context = {location.loop};
  }
  return start;
}

}  // namespace torchpulse::rules
