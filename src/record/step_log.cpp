#include "record/step_log.h"

#include "base/text.h"

namespace torchpulse {
namespace {

constexpr uint64_t kCheckpointGap = loops::kRevisableEvents / 8;

}  // namespace

StepLog::StepLog(RunWriter& writer, int process, const Definitions& definitions, StepReading::NoteSink note_sink)
    : writer_(writer),
      process_(process),
      segmenter_([&definitions](uint32_t site) {
        const auto found = definitions.sites.find(site);
        return found != definitions.sites.end() && lower_case(found->second.source()).find("loss") != std::string::npos;
      }),
      reading_(writer, process, definitions, std::move(note_sink)) {
  add_checkpoint();
}

void StepLog::feed(const wire::Event& event) {
  if (finished_) return;
  segmenter_.feed(event);
  events_.push_back(event);
  if (end() - applied_ >= kCheckpointGap) catch_up();
}

void StepLog::add_checkpoint() { checkpoints_.push_back({applied_, reading_.state(), writer_.bookmark(process_)}); }

// As far towards it as the checkpoints reach.
void StepLog::go_back_to(uint64_t position) {
  while (checkpoints_.size() > 1 && checkpoints_.back().position > position) checkpoints_.pop_back();
  const Checkpoint& checkpoint = checkpoints_.back();
  writer_.rewind(checkpoint.bookmark, checkpoint.state.segment_index);
  reading_.restore(checkpoint.state);
  applied_ = checkpoint.position;
}

void StepLog::catch_up() {
  if (finished_) return;
  if (const auto revised = segmenter_.take_revision(); revised && *revised < applied_) go_back_to(*revised);
  too_many_segments_ = segmenter_.is_full();
  size_t next = segmenter_.size();
  while (next > 0 && segmenter_[next - 1].position >= applied_) --next;
  // A boundary that was revised beyond the oldest checkpoint takes effect here.
  if (next > 0 && segmenter_[next - 1].rule != reading_.state().builder.rule())
    reading_.begin_segment(segmenter_[next - 1].rule);

  for (; applied_ < end(); ++applied_) {
    if (applied_ >= checkpoints_.back().position + kCheckpointGap) add_checkpoint();
    for (; next < segmenter_.size() && segmenter_[next].position == applied_; ++next) {
      reading_.begin_segment(segmenter_[next].rule);
    }
    reading_.apply(events_[applied_ - first_kept_]);
  }
  while (checkpoints_.size() > 1 && checkpoints_[1].position + loops::kRevisableEvents <= end()) {
    checkpoints_.pop_front();
    const uint64_t first = checkpoints_.front().position;
    events_.erase(events_.begin(), events_.begin() + static_cast<ptrdiff_t>(first - first_kept_));
    first_kept_ = first;
  }
}

void StepLog::write(bool with_sites) {
  catch_up();
  reading_.write(with_sites);
}

void StepLog::finish() {
  if (finished_) return;
  segmenter_.finish();
  catch_up();
  finished_ = true;
  reading_.begin_segment({});
  reading_.write(true);
  events_ = {};
  checkpoints_ = {};
}

}  // namespace torchpulse
