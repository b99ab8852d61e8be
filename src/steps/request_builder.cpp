#include "steps/request_builder.h"

#include <span>
#include <utility>

#include "base/clock.h"

namespace torchpulse {
namespace {

using wire::CallRow;

constexpr size_t kMostStrands = 8192, kMostPieces = 4096;

RequestDraft draft_of(std::span<const CallPiece> pieces) {
  const auto is_longer = [](const CallPiece& a, const CallPiece& b) { return a.request.rounds < b.request.rounds; };
  const Request &first = pieces.front().request, &last = pieces.back().request;
  const CallPiece& longest = *std::max_element(pieces.begin(), pieces.end(), is_longer);
  RequestDraft draft{longest.request};
  Request& request = draft.request;
  if (request.output_tokens > 0) request.first_token_ns += request.start_ns - first.start_ns;
  request.start_ns = first.start_ns;
  request.duration_ns = last.end_ns() - first.start_ns;
  request.traits = (request.traits & ~uint32_t{Request::kUnread}) | (last.traits & Request::kUnread);
  if (first.input_tokens > 0) request.input_tokens = first.input_tokens;
  int64_t repeats = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    draft.add_time(pieces[i].module, pieces[i].model_ns);
    repeats = i > 0 && pieces[i].module == pieces[i - 1].module ? repeats + 1 : 1;
    request.rounds = std::max(request.rounds, repeats);
  }
  return draft;
}

// A server's thread that pauses has probably turned to another request.
bool follows_closely(const std::vector<CallPiece>& round, const Request& next) {
  constexpr int64_t kShortPause = 10 * kMillisecond;
  const int64_t end_ns = round.back().request.end_ns(), so_far = end_ns - round.front().request.start_ns;
  const bool is_served = (next.traits & Request::kServed) != 0;
  return next.start_ns - end_ns <= std::max(so_far, is_served ? kShortPause : kLongestPauseInRequest);
}

}  // namespace

void RequestBuilder::feed(CallRow row, int64_t time_ns) {
  // So that no product or sum of them can overflow.
  constexpr int64_t kMostRows = int64_t{1} << 20, kMostBytes = int64_t{1} << 44;
  row.rows = std::min(row.rows, kMostRows);
  row.width = std::min(row.width, kMostRows);
  row.cache_bytes = std::min(row.cache_bytes, kMostBytes);
  row.new_tokens = std::min(row.new_tokens, kMostRows * kMostRows);
  if (strands_.size() >= kMostStrands && !strands_.contains(row.strand)) {
    finish();
    if (strands_.size() >= kMostStrands) strands_.clear();
  }
  Strand& strand = strands_[row.strand];
  const TimedCall call{row, std::max<int64_t>(time_ns - row.duration_ns, 0), time_ns};
  strand.last_ns = time_ns;
  longest_call_ns_ = std::max(longest_call_ns_, time_ns - call.start_ns);
  if (feed_library(strand, call)) return;
  if (row.kind == CallRow::kBegin) {
    end_calls(strand);
    strand.library.emplace(call);
  } else if (row.kind == CallRow::kCall) {
    if (!strand.loop.goes_on_with(call)) end_loop(strand);
    strand.loop.add(call);
  } else if (TimedCall* last = strand.loop.last(); last && row.kind == CallRow::kRead) {
    if (call.start_ns - last->end_ns > kLongestPauseInRequest) return;
    last->end_ns = std::max(last->end_ns, call.end_ns);
    last->row.traits &= ~int64_t{CallRow::kUnread};
  }
}

// False if the call is none of a library's request.
bool RequestBuilder::feed_library(Strand& strand, const TimedCall& call) {
  if (!strand.library) return false;
  LibraryRequest& library = *strand.library;
  const bool reads_result =
      call.row.kind == CallRow::kRead && call.start_ns - library.end_ns() <= kLongestPauseInRequest;
  const bool belongs = !library.has_returned() || reads_result;
  if (belongs) library.add(call);
  if (!belongs || (library.has_returned() && !library.is_unread())) end_library(strand);
  return belongs;
}

void RequestBuilder::end_library(Strand& strand) {
  if (!strand.library || !strand.library->has_returned()) return;
  if (!strand.library->is_empty()) sink_(strand.library->draft());
  strand.library.reset();
}

void RequestBuilder::end_loop(Strand& strand) {
  for (const CallPiece& piece : strand.loop.take()) add_piece(strand, piece);
}

void RequestBuilder::add_piece(Strand& strand, const CallPiece& piece) {
  while (!strand.round.empty()) {
    const uint32_t first = strand.round.front().module;
    const bool was_alone = strand.round.size() == 1 && strand.lone_module == first && !round_starters_.contains(first);
    const bool goes_on =
        !was_alone && strand.round.size() < kMostPieces && follows_closely(strand.round, piece.request);
    if (piece.module != first && goes_on) break;
    end_round(strand, piece.module == first);
  }
  strand.round.push_back(piece);
}

// If the first model has not come round again, it may have been set-up for a loop of the others. They are then read
// again, and may leave a round open.
void RequestBuilder::end_round(Strand& strand, bool has_come_round) {
  const std::vector<CallPiece> round = std::exchange(strand.round, {});
  const uint32_t first = round.front().module;
  if (has_come_round && round.size() > 1 && round_starters_.size() < kMostStrands) round_starters_.insert(first);
  const auto is_of_last = [&round](const CallPiece& piece) { return piece.module == round.back().module; };
  const bool is_whole = round_starters_.contains(first) || std::count_if(round.begin(), round.end(), is_of_last) == 1;
  const size_t taken = is_whole ? round.size() : 1;
  strand.lone_module = taken == 1 ? first : 0;
  ++requests_;
  sink_(draft_of(std::span(round).first(taken)));
  for (const CallPiece& piece : std::span(round).subspan(taken)) add_piece(strand, piece);
}

void RequestBuilder::end_calls(Strand& strand) {
  end_loop(strand);
  while (!strand.round.empty()) end_round(strand, false);
}

// A call is reported only as it ends, so a strand that is silent may be in a long one.
void RequestBuilder::settle(int64_t time_ns) {
  constexpr int64_t kPatienceAtFirst = 30 * kSecond, kLongestWait = 600 * kSecond;
  const int64_t patience = kLongestPauseInRequest + 2 * std::min(longest_call_ns_, kLongestWait);
  for (auto entry = strands_.begin(); entry != strands_.end();) {
    Strand& strand = entry->second;
    const TimedCall* last = strand.loop.last();
    const bool may_wait = strand.library || (last && last->has(CallRow::kUnread));
    const bool is_new = requests_ == 0 && !(last && last->has(CallRow::kServed));
    const bool is_over = time_ns - strand.last_ns > std::max(patience, may_wait || is_new ? kPatienceAtFirst : 0);
    if (is_over) {
      end_library(strand);
      end_calls(strand);
    }
    entry = is_over && !strand.library ? strands_.erase(entry) : std::next(entry);
  }
}

void RequestBuilder::finish() {
  for (auto& [number, strand] : strands_) {
    end_library(strand);
    end_calls(strand);
  }
  std::erase_if(strands_, [](const auto& entry) { return !entry.second.library; });
}

void RequestBuilder::drop_calls() {
  if (!strands_.empty()) std::erase_if(strands_, [](const auto& entry) { return !entry.second.library; });
}

}  // namespace torchpulse
