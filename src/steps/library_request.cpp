#include "steps/library_request.h"

#include <utility>

namespace torchpulse {

using wire::CallRow;

LibraryRequest::LibraryRequest(const TimedCall& begin)
    : draft_{.request = {.start_ns = begin.start_ns, .traits = request_traits(begin.row)},
             .entry = static_cast<uint32_t>(begin.row.subject)} {
  add(begin);
}

void LibraryRequest::add(const TimedCall& event) {
  const int generates = event.has(CallRow::kPredictsTokens) ? 1 : 0;
  end_ns_ = std::max(end_ns_, event.end_ns);
  if (event.has(CallRow::kUnread)) draft_.request.traits |= Request::kUnread;
  switch (event.row.kind) {
    case CallRow::kBegin:
      ++depth_;
      generating_ += generates;
      if (generates && generating_ == 1) {
        sequences_ = event.row.rows;
        prompt_width_ = event.row.width;
        earlier_tokens_ = draft_.request.output_tokens;
        width_ = 0;
      }
      return;
    case CallRow::kEnd:
      return add_end(event);
    case CallRow::kToken:
      return add_token(event);
    case CallRow::kRead:
      return add_read(event);
    default:
      return add_call(event);
  }
}

void LibraryRequest::add_call(const TimedCall& call) {
  constexpr size_t kMostCounted = 64;
  Request& request = draft_.request;
  last_module_ = static_cast<uint32_t>(call.row.subject);
  token_is_unread_ = false;
  draft_.add_time(last_module_, call.end_ns - call.start_ns);
  if (calls_.size() < kMostCounted || calls_.contains(last_module_))
    request.rounds = std::max(request.rounds, ++calls_[last_module_]);
  if (generating_ > 1) return;
  if (call.row.width > 0 && !call.has(CallRow::kForDecoder) && width_ == 0) {
    if (reader_ == 0) reader_ = last_module_;
    const int64_t rows = sequences_ > 0 ? std::min(sequences_, call.row.rows) : call.row.rows;
    // A first call may also have proposed tokens.
    const int64_t width = prompt_width_ > 0 ? std::min(prompt_width_, call.row.width) : call.row.width;
    if (reader_ == last_module_) request.input_tokens += rows * width;
  }
  if (generating_ == 0 || !call.has(CallRow::kPredictsTokens)) return;
  request.weight_bytes = call.row.weight_bytes;
  cache_.add(tokens_, call.row.cache_bytes);
  const bool has_whole_text = width_ > 1 && call.row.width == width_;
  if (has_whole_text) request.traits |= Request::kUncached;
}

// Those of an assistant's generate() are only proposals. The model may accept several in one round.
void LibraryRequest::add_token(const TimedCall& token) {
  if (generating_ != 1 || token.row.width <= width_) return;
  Request& request = draft_.request;
  const int64_t rows = sequences_ > 0 ? std::min(sequences_, token.row.rows) : token.row.rows;
  request.output_tokens += rows * (width_ > 0 ? token.row.width - width_ : 1);
  width_ = token.row.width;
  last_token_ns_ = token.end_ns;
  token_is_unread_ = true;
  if (++tokens_ == 1) request.first_token_ns = token.end_ns - request.start_ns;
}

// The result tells what the rounds cannot: where each text of a batch has ended, and which beam has won.
void LibraryRequest::add_end(const TimedCall& end) {
  Request& request = draft_.request;
  if (--depth_ == 0 && end.has(CallRow::kFailed)) request.traits |= Request::kFailed;
  if (!end.has(CallRow::kPredictsTokens) || --generating_ > 0) return;
  prompt_width_ = 0;
  if (end.row.new_tokens > 0 && tokens_ > 0) request.output_tokens = earlier_tokens_ + end.row.new_tokens;
}

void LibraryRequest::add_read(const TimedCall& read) {
  Request& request = draft_.request;
  request.traits &= ~uint32_t{Request::kUnread};
  if (last_module_ != 0) draft_.add_time(last_module_, read.end_ns - read.start_ns);
  if (!std::exchange(token_is_unread_, false)) return;
  last_token_ns_ = read.end_ns;
  if (tokens_ == 1) request.first_token_ns = read.end_ns - request.start_ns;
}

RequestDraft LibraryRequest::draft() const {
  RequestDraft draft = draft_;
  Request& request = draft.request;
  request.duration_ns = end_ns_ - request.start_ns;
  if (tokens_ == 0) return draft;
  request.rounds = tokens_;
  request.decode_ns = last_token_ns_ - request.start_ns - request.first_token_ns;
  request.cache_bytes = cache_.at(tokens_ - 1);
  return draft;
}

}  // namespace torchpulse
