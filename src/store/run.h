// A recorded run. Times are nanoseconds since the run began, and steps count from 0.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/operator_traits.h"
#include "base/phase.h"
#include "base/step_source.h"

namespace torchpulse {

template <typename T>
struct ByPhase : std::array<T, kPhaseCount> {
  using std::array<T, kPhaseCount>::operator[];
  T& operator[](Phase phase) { return (*this)[static_cast<size_t>(phase)]; }
  const T& operator[](Phase phase) const { return (*this)[static_cast<size_t>(phase)]; }
};

// One iteration, from its first batch or forward call to the next one's. The phases hold all of its wall time.
struct Step {
  int64_t start_ns = 0;
  ByPhase<int64_t> phase_ns{};
  // From the end of a read, or of a blocking copy, until the host next gave the GPU work or turned to data or a
  // checkpoint: the GPU's queue was empty then. The wait for a busy GPU is not in it.
  int64_t sync_idle_ns = 0;
  int64_t transfer_idle_ns = 0;
  int64_t restart_ns = 0;  // if a training epoch began here: iter(loader) and its first batch; part of `data`
  double loss = 0;         // may be NaN or infinite
  uint32_t samples = 0;    // 0 if unknown
  uint32_t shape = 0;      // of the model's inputs, numbered from 1 as they first appear; 0 if unknown
  uint32_t waits = 0;      // reads and blocking copies
  bool has_loss = false;

  int64_t duration_ns() const {
    int64_t sum = 0;
    for (const int64_t part : phase_ns) sum += part;
    return sum;
  }
  int64_t end_ns() const { return start_ns + duration_ns(); }
};

// A stretch of steps that one loop made, such as one model of a sweep. It lasts until the next segment's first step.
struct Segment {
  static constexpr size_t kMaxListed = 16;

  int64_t number = 0;  // in the run, from 1. It is not stored: segments_of() sets it, and views keep it
  StepSource source = StepSource::none;
  int64_t first_step = 0;
  int64_t start_ns = 0;
  std::string model;             // the class of the largest model that most steps call; empty if there is none
  int64_t model_count = 0;       // of the models that most steps call, up to kMaxListed
  bool calls_layers = false;     // those are all layers of `model`, a method of which calls them
  std::vector<int64_t> modules;  // the numbers of the models that its steps call, up to kMaxListed
  std::vector<int64_t> loaders;  // the ids of the loaders that feed its steps, up to kMaxListed
};

// A line of the user's own code.
struct Location {
  std::string file;  // relative to the run's working folder if it lies under it
  int line = 0;
  std::string function;
  int context_line = 0;              // the number of context[0]
  std::vector<std::string> context;  // the source around it when it ran; may be empty
  int loop_line = 0;                 // of the innermost `for` around it in its function, or 0
  std::string loop;                  // the source of that line

  std::string_view source() const {
    const auto index = static_cast<size_t>(int64_t{line} - context_line);
    return index < context.size() ? context[index] : std::string_view();
  }
};

// What one line cost in one way, over all steps of a segment but the first.
struct Site {
  Location location;
  Phase phase = Phase::other;
  // item, bool, float, int, tolist, cpu, print, synchronize, to, save, next, forward, replay, backward, step, ...;
  // or "sampled": the training thread was found there during `other`, and time_ns is an estimate.
  std::string call;
  int64_t calls = 0;
  int64_t steps = 0;  // in which it ran
  int64_t time_ns = 0;
  int64_t idle_ns = 0;  // its part of Step::sync_idle_ns or transfer_idle_ns
  int64_t bytes = 0;    // copied
  int64_t segment = 0;  // in Rank::segments
};

// The samples that found the training thread on one line, under one call, over all steps of a segment but the first.
// A sample weighs the time that it stands for. The weights in a phase share out that phase's measured time.
struct Stack {
  Location location;  // the user's innermost line, or a library's if that runs the loop; no file if there is neither
  Location caller;    // the user's next line outwards; no file if there is none
  Phase phase = Phase::other;
  std::string callee;            // the library function under the line, as "sklearn.metrics.f1_score"; may be empty
  std::string role;              // "callback", "hook", "dataset", "environment", "rollout", or empty
  std::string part;              // the function that has that role, as "Logger.on_log"
  bool in_pytorch = false;       // the line has called PyTorch's Python code, or a model
  bool without_pytorch = false;  // the work is evidently another library's, such as NumPy's
  bool in_library = false;       // `location` is a library's
  bool after_backward = false;   // and before the next batch or module call, so it is no part of the loss
  int64_t samples = 0;
  int64_t steps = 0;       // with a sample
  int64_t python_ns = 0;   // it ran with Python's lock: Python, or native code that is no operator of PyTorch's
  int64_t native_ns = 0;   // it ran without the lock: an operator, NumPy, a decoder
  int64_t blocked_ns = 0;  // it slept or waited
  int64_t queued_ns = 0;   // it waited for the lock, which another thread had
  int64_t segment = 0;     // in Rank::segments
};

// A fact about the script, in the form in which it is stored. Read and make one through its struct in store/notes.h.
struct Note {
  std::string kind;
  int64_t time_ns = 0;
  int64_t step = 0;
  std::optional<Location> location;
  std::map<std::string, std::variant<double, std::string>, std::less<>> fields;  // true is 1; null is left out
};

// Taken in the training process, at the same point of a step each time. A CPU has no allocator figures.
struct MemorySample {
  int64_t time_ns = 0;
  int64_t step = 0;
  std::optional<int64_t> allocated_bytes, reserved_bytes;
  std::optional<int64_t> peak_allocated_bytes, peak_reserved_bytes;  // so far
  std::optional<int64_t> process_bytes;
};

constexpr int64_t kThrottledByHeat = 1, kThrottledByPower = 2, kThrottledOtherwise = 4;

// The rank's GPU, process and host, seen from outside. Shares and power cover the time since the sample before.
struct SensorSample {
  int64_t time_ns = 0;
  std::optional<double> gpu_busy;          // the whole device
  std::optional<double> gpu_process_busy;  // the training process's part
  std::optional<double> gpu_others_busy;   // that of processes outside the run
  std::optional<double> gpu_clock_mhz, gpu_power_w, gpu_temperature_c, sm_active, tensor_active;
  std::optional<int64_t> gpu_memory_used_bytes, gpu_others_memory_bytes;
  std::optional<int64_t> throttle;  // a sum of the kThrottled bits
  std::optional<double> cpu_busy;
  std::optional<double> process_cpu_cores;  // CPU seconds a second
  std::optional<double> cpu_power_w;
  std::optional<int64_t> process_bytes, workers_bytes, host_memory_used_bytes, swap_used_bytes;
  std::optional<int64_t> memory_pressure;   // 0 normal, 1 warning, 2 critical
  std::optional<int64_t> thermal_pressure;  // 0 nominal, 1 moderate, 2 heavy, 3 trapping, 4 sleeping
  std::optional<int64_t> low_power_mode, on_battery;
  std::optional<int64_t> workers_copied_bytes;  // the part of workers_bytes that they copied from their parent
};

// In these four, a field that names something in the KernelWindow counts from 1 there, and 0 is none.

// The time of one kernel, for one operator in one place. A backward kernel has its forward operator's line, layer and
// name. On a Mac the kernel is an inner operator, with an estimate of its part of a command buffer's time.
struct GpuWork {
  uint32_t line = 0;
  uint32_t layer = 0, op = 0;  // labels; a layer's is its path, a line break, and its class
  uint32_t kernel = 0;         // a name
  Phase phase = Phase::other;
  uint32_t traits = 0;  // a sum of OperatorTrait
  Arithmetic arithmetic = Arithmetic::other;
  int64_t launches = 0;
  int64_t time_ns = 0;  // its part of KernelWindow::busy_ns
  // Of the operators whose longest kernel this is. The bytes are those read and written in one pass over each tensor.
  int64_t calls = 0, flops = 0, bytes = 0;
};

// The GPU had nothing to do while the host was at this line. Without a line it had work queued, or none is known.
struct GpuIdle {
  uint32_t line = 0;
  int64_t time_ns = 0;
};

struct HostSpan {
  int64_t start_ns = 0, duration_ns = 0;
  uint32_t depth = 0;  // 0 for a step, 1 for a phase, 2 for an operator
  Phase phase = Phase::other;
  uint32_t label = 0, line = 0;
};

struct Kernel {
  int64_t start_ns = 0;
  int64_t duration_ns = 0;
  uint32_t name = 0;  // in KernelWindow::names; this one counts from 0
  uint32_t work = 0, span = 0;
};

// The few whole steps of a close look, and what they had the GPU do. The lists are filled only for some windows.
struct KernelWindow {
  int64_t start_ns = 0, end_ns = 0;
  int64_t first_step = 0, steps = 0;
  int64_t kernel_count = 0;
  int64_t busy_ns = 0;  // with at least one kernel or copy running; 0 if the GPU was not timed
  std::vector<std::string> names;
  std::vector<Kernel> kernels;  // the first few thousand
  int64_t copy_ns = 0;          // the part of busy_ns with only a copy from or to the host
  std::vector<std::string> labels;
  std::vector<Location> lines;
  std::vector<GpuWork> work;
  std::vector<GpuIdle> idle;
  std::vector<HostSpan> spans;

  // Each is empty, or null, for none.
  std::string_view name(uint32_t number) const {
    return number - 1 < names.size() ? names[number - 1] : std::string_view();
  }
  std::string_view label(uint32_t number) const {
    return number - 1 < labels.size() ? labels[number - 1] : std::string_view();
  }
  const Location* line(uint32_t number) const { return number - 1 < lines.size() ? &lines[number - 1] : nullptr; }
};

// Metal's command buffers of one step, or of a dozen if steps are very short.
struct GpuStep {
  int64_t time_ns = 0;  // of the first commit
  int64_t buffers = 0;
  int64_t untimed = 0;                                        // buffers for which Metal gave no times that can be true
  int64_t busy_ns = 0;                                        // with at least one running
  int64_t starved_ns = 0;                                     // with none committed
  int64_t forward_ns = 0, backward_ns = 0, optimizer_ns = 0;  // parts of busy_ns, by the phase of the commit
};

// One call of generate(), a pipeline or a model, or one loop of calls, on any thread. docs/inference.md says which.
struct Request {
  static constexpr size_t kMaxModels = 6;
  enum Trait : uint8_t {
    kServed = 1,    // on another thread than the main one, in a task of asyncio, or under a server
    kUnread = 2,    // nothing waited for its work on the GPU, so its times are only those of launching that
    kLoop = 4,      // a decoding or denoising loop of the script's own
    kUncached = 8,  // each round went through the whole text again
    kFailed = 16,   // the library's function raised an error
  };

  int64_t start_ns = 0, duration_ns = 0;
  int64_t number = 0;  // in its process, from 1
  uint32_t traits = 0;
  int64_t rounds = 0;                           // of decoding; otherwise the calls of the model that was called most
  int64_t input_tokens = 0, output_tokens = 0;  // with any padding, but for what generate() returns
  int64_t first_token_ns = 0, decode_ns = 0;    // from its start to the first token, and from that to the last
  int64_t cache_bytes = 0;                      // at its end
  int64_t weight_bytes = 0;                     // that a round of decoding reads
  std::array<int64_t, kMaxModels> model_ns{};   // in each model of its kind
  uint32_t kind = 0;                            // in Rank::request_kinds

  int64_t end_ns() const { return start_ns + duration_ns; }
  bool has(Trait trait) const { return (traits & trait) != 0; }
};

struct Point {
  int64_t step = 0;
  double value = 0;
};
using NamedSeries = std::map<std::string, std::vector<Point>>;

struct Device {
  std::string type = "cpu";  // where the training ran, as torch.device names it
  std::string name;
  std::string available;  // the best type that this PyTorch could have used
  std::optional<int64_t> cores;
  std::optional<int64_t> memory_limit_bytes;  // the card's memory, or Metal's working-set limit
  std::optional<double> max_clock_mhz;
  std::string capability;  // CUDA's, as "9.0"
};

// One training process.
struct Rank {
  int rank = 0;
  int world_size = 1;
  int pid = 0;
  std::string host;
  std::string python_version, torch_version;
  Device device;
  StepSource source = StepSource::none;  // the best of its segments'
  int64_t dropped_events = 0;
  int64_t last_event_ns = 0;                  // when a hook last ran
  std::optional<int64_t> peak_process_bytes;  // the system's own high-water mark
  int64_t first_step = 0;                     // the number of steps[0]; above 0 only in a partial load
  std::vector<Step> steps;
  std::vector<Segment> segments;  // empty in format 1, whose steps are one segment
  std::vector<Site> sites;
  std::vector<Stack> stacks;  // empty in runs of earlier releases
  std::vector<Note> notes;
  std::vector<MemorySample> memory;
  std::vector<SensorSample> sensors;
  std::vector<KernelWindow> windows;
  std::vector<GpuStep> gpu_steps;
  std::vector<Request> requests;  // in order of number; some may lie within training
  // Each has a line with the library's function, or an empty one, and then a line with each model's class.
  std::vector<std::string> request_kinds;
  NamedSeries scalars;       // torchpulse.log
  NamedSeries named_phases;  // torchpulse.phase with a name of the user's own: nanoseconds in each step

  int64_t step_count() const { return first_step + static_cast<int64_t>(steps.size()); }
};

enum class Status : uint8_t { running, finished, failed, killed };
constexpr std::array<std::string_view, 4> kStatusNames = {"running", "finished", "failed", "killed"};

struct RunInfo {
  std::string name;  // that of `run --name`, or the script's
  std::vector<std::string> command;
  std::string working_folder;
  std::string torchpulse_version;
  int64_t start_unix_ns = 0;
  int64_t duration_ns = 0;  // so far
  Status status = Status::running;
  std::optional<int> exit_code, signal;
  bool oom_killed = false;  // it died of SIGKILL as the kernel killed for memory, or a Mac was short of it
  int recorder_pid = 0;
  std::string host;
  std::string system;  // "linux" or "macos"
  std::string system_version;
  std::string cpu_name;
  std::optional<int64_t> cpu_cores, host_memory_bytes;
  std::vector<std::string> gpu_names;  // that the sensors saw, used or not
  std::string gpu_timing = "auto";
  std::map<std::string, std::string> environment;  // only variables known to affect speed
  std::map<std::string, std::string> settings;     // from a recipe
  std::vector<std::string> ignored_findings;       // the ids that pyproject.toml silenced when the run began
  std::vector<std::string> missing;                // sentences on what this run lacks, and why
};

struct Run {
  std::string folder;
  RunInfo info;
  std::vector<Rank> ranks;  // in order of rank; empty if nothing imported torch

  // The lowest rank, or an empty one.
  const Rank& main() const;
};

}  // namespace torchpulse
