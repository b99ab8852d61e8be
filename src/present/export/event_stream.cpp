#include "present/export/event_stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/text.h"
#include "present/export/event_record.h"

namespace torchpulse::exports {
namespace {

// TensorBoard draws 1,000 points a chart, and a fast loop would write it a gigabyte an hour. A long step is kept.
bool is_thinned(int64_t number, const Step& step) {
  constexpr int64_t kTick = 100 * kMillisecond;
  return number >= EventStream::kThinFromStep && step.start_ns / kTick == step.end_ns() / kTick;
}

std::string markdown_text(std::string_view plain) {
  std::string result;
  for (const std::string& line : split(plain, '\n')) {
    if (!result.empty()) result += "  \n";
    for (const char letter : printable(line)) {
      if (letter == '<' || letter == '&') {
        result += letter == '<' ? "&lt;" : "&amp;";
        continue;
      }
      if (std::string_view("\\`*_[]#|>").find(letter) != std::string_view::npos) result += '\\';
      result += letter;
    }
  }
  return result;
}

std::string findings_markdown(const Report& report) {
  std::string page = markdown_text(report.verdict);
  for (const Finding& finding : report.findings) {
    page += fmt::format("\n\n**{}** ({})", finding.id, kSeverityNames[static_cast<size_t>(finding.severity)]);
    if (finding.rank) page += fmt::format(" on rank {}", *finding.rank);
    if (finding.location)
      page += fmt::format(" at {}:{}", markdown_text(finding.location->file), finding.location->line);
    if (finding.expected_speedup) page += fmt::format(", about {:.1f}x faster if fixed", *finding.expected_speedup);
    page += fmt::format("\n\n{}\n\n{}", markdown_text(finding.evidence), markdown_text(finding.advice));
  }
  return page;
}

}  // namespace

void EventStream::write(const Run& run, const Rank& rank, const Report& report, const Sink& sink) {
  if (!std::exchange(begun_, true)) sink(version_record(run.info.start_unix_ns));
  // When better evidence for steps turns up, the recorder counts them anew.
  if (std::exchange(source_, rank.source) != rank.source && seen_steps_ > 0) {
    sink(restart_records(run.info.start_unix_ns + run.info.duration_ns));
    seen_steps_ = settled_steps_ = 0;
    next_step_.clear();
    last_request_ = 0;
    findings_key_.clear();
  }
  write_scalars(run, rank, sink);
  write_requests(run, rank, sink);
  if (&rank != &run.main()) return;
  write_tokens(run, report, sink);
  write_findings(run, report, sink);
}

// These go by the request's number, in place of a step's.
void EventStream::write_requests(const Run& run, const Rank& rank, const Sink& sink) {
  constexpr int64_t kTick = 100 * kMillisecond;
  std::vector<Request> requests = inference_requests(rank);
  std::erase_if(requests, [this](const Request& it) { return it.number <= last_request_ || it.has(Request::kUnread); });
  std::sort(requests.begin(), requests.end(), [](auto& a, auto& b) { return a.number < b.number; });
  for (const Request& request : requests) {
    last_request_ = request.number;
    if (request.number >= kThinFromStep && request.end_ns() - last_request_ns_ < kTick) continue;
    last_request_ns_ = request.end_ns();
    const double ms = static_cast<double>(request.duration_ns) / 1e6;
    TaggedValues values = {{"requests/latency_ms", ms}};
    if (request.output_tokens > 0 && ms > 0) {
      values.emplace_back("requests/first_token_ms", static_cast<double>(request.first_token_ns) / 1e6);
      values.emplace_back("requests/tokens_per_s", static_cast<double>(request.output_tokens) / ms * 1e3);
    }
    sink(scalars_record(run.info.start_unix_ns + request.end_ns(), request.number, values));
  }
}

// One point for each time that the run is read, since only some batches are counted.
void EventStream::write_tokens(const Run& run, const Report& report, const Sink& sink) {
  if (!report.tokens || report.infers()) return;
  int64_t& next = next_step_["training/padding_share"];
  if (seen_steps_ <= next) return;
  next = seen_steps_;
  TaggedValues values = {{"training/padding_share", report.tokens->padding_share}};
  if (report.tokens->per_s) values.emplace_back("training/tokens_per_s", *report.tokens->per_s);
  sink(scalars_record(run.info.start_unix_ns + run.info.duration_ns, seen_steps_ - 1, values));
}

void EventStream::write_scalars(const Run& run, const Rank& rank, const Sink& sink) {
  if (rank.steps.empty()) return;
  const StepTable table(run);
  std::vector<int64_t*> next;
  for (const Column& column : table.columns()) next.push_back(&next_step_[column.tag]);
  const int64_t settled_ns = rank.steps.back().end_ns() - kLateNs;
  const int64_t finished = rank.step_count() - (run.info.status == Status::running ? kUnfinishedSteps : 0);
  TaggedValues values;
  table.for_each_row(rank, settled_steps_, [&](int64_t number, const Step& step, const Cells& cells) {
    if (number >= finished) return;
    const bool thinned = is_thinned(number, step);
    values.clear();
    for (size_t i = 0; i < cells.size(); ++i) {
      const Column& column = table.columns()[i];
      if (!cells[i] || number < *next[i] || (thinned && column.kind != Column::Kind::occasional)) continue;
      if (column.kind == Column::Kind::phase && *next[i] == 0 && *cells[i] == 0) continue;
      values.emplace_back(column.tag, *cells[i]);
      *next[i] = number + 1;
    }
    if (!values.empty()) sink(scalars_record(run.info.start_unix_ns + step.end_ns(), number, values));
    if (step.end_ns() < settled_ns) settled_steps_ = number + 1;
  });
  seen_steps_ = rank.step_count();
}

// The figures in a finding move all the time, so the text is written only when the list changes, and at the end.
void EventStream::write_findings(const Run& run, const Report& report, const Sink& sink) {
  std::string key = run.info.status == Status::running ? "" : "ended";
  for (const Finding& finding : report.findings) key += ' ' + finding.id;
  if (key == std::exchange(findings_key_, key)) return;
  sink(markdown_record(run.info.start_unix_ns + run.info.duration_ns, std::max<int64_t>(seen_steps_ - 1, 0), "findings",
                       findings_markdown(report)));
}

}  // namespace torchpulse::exports
