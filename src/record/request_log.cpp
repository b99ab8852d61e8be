#include "record/request_log.h"

#include <utility>

namespace torchpulse {

RequestLog::RequestLog(RunWriter& writer, int process, const Definitions& definitions)
    : writer_(writer),
      process_(process),
      definitions_(definitions),
      builder_([this](const RequestDraft& draft) { ended_.push_back(draft); }) {}

void RequestLog::add_calls(std::string_view rows, int64_t time_ns) {
  constexpr size_t kMostHeld = 1 << 16;
  for (const wire::CallRow& row : wire::rows_in<wire::CallRow>(rows)) builder_.feed(row, time_ns);
  if (ended_.size() >= kMostHeld) store();
}

void RequestLog::note_backward() {
  if (!std::exchange(has_trained_, true)) finish();
  builder_.drop_calls();
  ended_.clear();
  latest_.clear();
}

std::string RequestLog::kind_of(const RequestDraft& draft) {
  constexpr size_t kMostKinds = 256;
  const auto one_line = [](std::string text) {
    std::replace(text.begin(), text.end(), '\n', ' ');
    return text;
  };
  std::string kind = one_line(definitions_.name(draft.entry));
  for (const uint32_t module : draft.modules) {
    const auto model = definitions_.models.find(module);
    kind += '\n' + (model == definitions_.models.end() ? "compiled code" : one_line(model->second.type));
  }
  if (kinds_.size() < kMostKinds) kinds_.insert(kind);
  return kinds_.contains(kind) ? kind : "";
}

void RequestLog::store() {
  const auto ends_sooner = [](auto& a, auto& b) { return a.request.end_ns() < b.request.end_ns(); };
  std::stable_sort(ended_.begin(), ended_.end(), ends_sooner);
  std::string kind;
  for (size_t i = 0; i < ended_.size(); ++i) {
    RequestDraft& draft = ended_[i];
    if (i == 0 || draft.entry != ended_[i - 1].entry || draft.modules != ended_[i - 1].modules) kind = kind_of(draft);
    draft.request.number = ++count_;
    writer_.add_request(process_, kind, draft.request);
    if (!draft.request.has(Request::kFailed)) latest_.push_back(draft.request);
    if (latest_.size() > RequestPace::kLatest) latest_.pop_front();
  }
  ended_.clear();
}

void RequestLog::write(int64_t time_ns) {
  builder_.settle(time_ns);
  store();
}

void RequestLog::finish() {
  builder_.finish();
  store();
}

std::optional<RequestPace> RequestLog::pace() const { return pace_of({latest_.begin(), latest_.end()}); }

}  // namespace torchpulse
