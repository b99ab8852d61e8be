#include "store/save.h"

#include "store/writer.h"

namespace torchpulse {

void save_run(const Run& run, const fs::path& folder, const std::string& file_name) {
  constexpr size_t kStepsPerCommit = 100'000;
  fs::create_directories(folder);
  RunWriter writer(folder / file_name, run.info);
  for (int process = 0; process < static_cast<int>(run.ranks.size()); ++process) {
    const Rank& rank = run.ranks[process];
    writer.put_rank(process, rank);
    for (size_t i = 0; i < rank.steps.size(); ++i) {
      writer.add_step(process, rank.steps[i]);
      if ((i + 1) % kStepsPerCommit == 0) writer.commit();
    }
    int64_t key = 0;
    for (const Segment& segment : rank.segments) writer.put_segment(process, key++, segment);
    for (const Site& site : rank.sites) writer.put_site(process, key++, site);
    for (const Stack& stack : rank.stacks) writer.put_stack(process, key++, stack);
    for (const Note& note : rank.notes) writer.put_note(process, key++, note);
    for (const KernelWindow& window : rank.windows) writer.put_window(process, key++, window);
    for (const GpuStep& step : rank.gpu_steps) writer.add_gpu_step(process, step);
    for (const MemorySample& sample : rank.memory) writer.add_memory(process, sample);
    for (const SensorSample& sample : rank.sensors) writer.add_sensors(process, sample);
    for (const auto& [name, points] : rank.scalars) {
      for (const Point& point : points) writer.add_scalar(process, name, point);
    }
    for (const auto& [name, points] : rank.named_phases) {
      for (const Point& point : points) writer.add_named_phase(process, name, point);
    }
    writer.commit();
  }
}

}  // namespace torchpulse
