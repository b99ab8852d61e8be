#include "steps/call_loop.h"

#include <algorithm>
#include <span>

namespace torchpulse {
namespace {

using wire::CallRow;

constexpr size_t kFewestRounds = 3, kMostRounds = 1 << 16;

CallPiece piece_of(std::span<const TimedCall> calls) {
  const TimedCall &first = calls.front(), &last = calls.back();
  CallPiece piece{.module = static_cast<uint32_t>(first.row.subject),
                  .request = {.start_ns = first.start_ns,
                              .duration_ns = last.end_ns - first.start_ns,
                              .traits = request_traits(last.row),
                              .rounds = std::ssize(calls),
                              .input_tokens = first.has(CallRow::kForDecoder) ? 0 : first.row.rows * first.row.width}};
  for (const TimedCall& call : calls) piece.model_ns += call.end_ns - call.start_ns;
  Request& request = piece.request;
  if (calls.size() == 1) return piece;
  request.traits |= Request::kLoop;
  if (!first.has(CallRow::kPredictsTokens)) return piece;
  request.output_tokens = first.row.rows * request.rounds;
  request.first_token_ns = first.end_ns - first.start_ns;
  request.decode_ns = last.end_ns - first.end_ns;
  request.weight_bytes = first.row.weight_bytes;
  if (last.row.width > 1) {
    request.traits |= Request::kUncached;
    return piece;
  }
  CacheSize cache;
  for (size_t round = 0; round < calls.size(); ++round)
    cache.add(static_cast<int64_t>(round), calls[round].row.cache_bytes);
  request.cache_bytes = cache.at(request.rounds - 1);
  return piece;
}

}  // namespace

uint32_t request_traits(const CallRow& row) {
  return ((row.traits & CallRow::kServed) != 0 ? uint32_t{Request::kServed} : 0U) |
         ((row.traits & CallRow::kUnread) != 0 ? uint32_t{Request::kUnread} : 0U);
}

void CacheSize::add(int64_t round, int64_t bytes) {
  if (bytes <= 0) return;
  growth_ = bytes_ > 0 && round > round_ ? std::max<int64_t>(bytes - bytes_, 0) / (round - round_) : 0;
  round_ = round;
  bytes_ = bytes;
}

int64_t CacheSize::at(int64_t round) const {
  constexpr int64_t kFarthest = 64;
  return bytes_ + growth_ * std::clamp<int64_t>(round - round_, 0, kFarthest);
}

// With a cache each round has one token. Without, each has one more than the last, until the context is full.
bool CallLoop::decodes(const CallRow& row) const {
  const CallRow& last = calls_.back().row;
  if ((row.traits & last.traits & CallRow::kPredictsTokens) == 0) return false;
  if (calls_.size() == 1) return row.width == 1 || row.width == last.width + 1;
  // A first call has no cache to pass yet.
  if (last.width == 1) return row.width == 1 && row.arguments >= last.arguments;
  const bool has_grown = last.width > calls_[calls_.size() - 2].row.width;
  return has_grown ? row.width == last.width + 1 || (row.width == last.width && calls_.size() >= kFewestRounds)
                   : row.width == last.width;
}

// The time runs one way. Guidance may call the model up to three times for each.
bool CallLoop::denoises(const CallRow& row) const {
  constexpr size_t kMostAtOneTime = 3;
  const int64_t first = calls_.front().row.timestep, last = calls_.back().row.timestep;
  if (row.timestep == 0 || last == 0) return false;
  if (row.timestep != last) return first == last || (row.timestep < last) == (last < first);
  return calls_.size() < kMostAtOneTime || calls_[calls_.size() - kMostAtOneTime].row.timestep != last;
}

bool CallLoop::goes_on_with(const TimedCall& call) const {
  if (calls_.empty() || calls_.size() >= kMostRounds) return false;
  const TimedCall& last = calls_.back();
  if (call.row.subject != last.row.subject || call.row.rows != last.row.rows) return false;
  return call.start_ns - last.end_ns <= kLongestPauseInRequest && (decodes(call.row) || denoises(call.row));
}

std::vector<CallPiece> CallLoop::take() {
  // Times that are drawn at random often run one way for a few calls.
  constexpr size_t kFewestTimes = 8;
  std::vector<CallPiece> pieces;
  const bool has_times = !calls_.empty() && calls_.front().row.timestep != 0;
  if (calls_.size() >= (has_times ? kFewestTimes : kFewestRounds)) {
    pieces.push_back(piece_of(calls_));
  } else {
    for (const TimedCall& call : calls_) pieces.push_back(piece_of({&call, 1}));
  }
  calls_.clear();
  return pieces;
}

}  // namespace torchpulse
