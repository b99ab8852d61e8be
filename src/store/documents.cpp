#include "store/documents.h"

#include <algorithm>

#include "base/json.h"
#include "store/file_format.h"

namespace torchpulse {
namespace {

// The one time that does not count from the run's start.
struct CalendarTime {
  int64_t& unix_ns;
};

template <typename Visit>
void keys(Visit visit, RunInfo& info) {
  visit("name", info.name);
  visit("command", info.command);
  visit("working_folder", info.working_folder);
  visit("torchpulse_version", info.torchpulse_version);
  CalendarTime start{info.start_unix_ns};
  visit("start_unix_ns", start);
  visit("duration_ns", info.duration_ns);
  visit("status", info.status);
  visit("exit_code", info.exit_code);
  visit("signal", info.signal);
  visit("oom_killed", info.oom_killed);
  visit("recorder_pid", info.recorder_pid);
  visit("host", info.host);
  visit("system", info.system);
  visit("system_version", info.system_version);
  visit("cpu_name", info.cpu_name);
  visit("cpu_cores", info.cpu_cores);
  visit("host_memory_bytes", info.host_memory_bytes);
  visit("gpu_names", info.gpu_names);
  visit("gpu_timing", info.gpu_timing);
  visit("environment", info.environment);
  visit("settings", info.settings);
  visit("ignored_findings", info.ignored_findings);
  visit("missing", info.missing);
}

template <typename Visit>
void keys(Visit visit, Rank& rank) {
  visit("rank", rank.rank);
  visit("world_size", rank.world_size);
  visit("pid", rank.pid);
  visit("host", rank.host);
  visit("python_version", rank.python_version);
  visit("torch_version", rank.torch_version);
  visit("device_type", rank.device.type);
  visit("device_name", rank.device.name);
  visit("device_available", rank.device.available);
  visit("device_cores", rank.device.cores);
  visit("device_memory_limit_bytes", rank.device.memory_limit_bytes);
  visit("device_max_clock_mhz", rank.device.max_clock_mhz);
  visit("device_capability", rank.device.capability);
  visit("source", rank.source);
  visit("dropped_events", rank.dropped_events);
  visit("last_event_ns", rank.last_event_ns);
  visit("peak_process_bytes", rank.peak_process_bytes);
}

template <typename Visit>
void keys(Visit visit, Location& location) {
  visit("file", location.file);
  visit("line", location.line);
  visit("function", location.function);
  visit("context_line", location.context_line);
  visit("context", location.context);
  visit("loop_line", location.loop_line);
  visit("loop", location.loop);
}

template <typename Visit>
void keys(Visit visit, Site& site) {
  visit("location", site.location);
  visit("phase", site.phase);
  visit("call", site.call);
  visit("calls", site.calls);
  visit("steps", site.steps);
  visit("time_ns", site.time_ns);
  visit("idle_ns", site.idle_ns);
  visit("bytes", site.bytes);
  visit("segment", site.segment);
}

template <typename Visit>
void keys(Visit visit, Stack& stack) {
  visit("location", stack.location);
  visit("caller", stack.caller);
  visit("phase", stack.phase);
  visit("callee", stack.callee);
  visit("role", stack.role);
  visit("part", stack.part);
  visit("in_pytorch", stack.in_pytorch);
  visit("without_pytorch", stack.without_pytorch);
  visit("in_library", stack.in_library);
  visit("after_backward", stack.after_backward);
  visit("samples", stack.samples);
  visit("steps", stack.steps);
  visit("python_ns", stack.python_ns);
  visit("native_ns", stack.native_ns);
  visit("blocked_ns", stack.blocked_ns);
  visit("queued_ns", stack.queued_ns);
  visit("segment", stack.segment);
}

template <typename Visit>
void keys(Visit visit, Segment& segment) {
  visit("source", segment.source);
  visit("first_step", segment.first_step);
  visit("start_ns", segment.start_ns);
  visit("model", segment.model);
  visit("model_count", segment.model_count);
  visit("calls_layers", segment.calls_layers);
  visit("modules", segment.modules);
  visit("loaders", segment.loaders);
}

template <typename Visit>
void keys(Visit visit, Note& note) {
  visit("kind", note.kind);
  visit("time_ns", note.time_ns);
  visit("step", note.step);
  visit("location", note.location);
  visit("fields", note.fields);
}

template <typename Visit>
void keys(Visit visit, KernelWindow& window) {
  visit("start_ns", window.start_ns);
  visit("end_ns", window.end_ns);
  visit("first_step", window.first_step);
  visit("steps", window.steps);
  visit("kernel_count", window.kernel_count);
  visit("busy_ns", window.busy_ns);
  visit("names", window.names);
  visit("copy_ns", window.copy_ns);
  visit("labels", window.labels);
  visit("lines", window.lines);
}

const auto& names_of(Status) { return kStatusNames; }
const auto& names_of(StepSource) { return kStepSourceNames; }
const auto& names_of(Phase) { return kPhaseNames; }

// A count that is out of range is brought into it, so that no arithmetic on a run can overflow.
int64_t read_count(const Json& json, int64_t most) {
  if (json.is_number_float()) throw file_format::Damaged("it holds a fraction in place of a count");
  return std::clamp<int64_t>(json.get<int64_t>(), 0, most);
}

using NoteFields = decltype(Note::fields);

template <typename T>
Json write_object(const T& value);
template <typename T>
void read_object(const Json& json, T& value);

template <typename T>
Json write_value(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return names_of(value)[static_cast<size_t>(value)];
  } else if constexpr (std::is_same_v<T, Location>) {
    return write_object(value);
  } else if constexpr (std::is_same_v<T, std::optional<Location>>) {
    return value ? write_object(*value) : Json();
  } else if constexpr (std::is_same_v<T, std::vector<Location>>) {
    Json list = Json::array();
    for (const Location& location : value) list.push_back(write_object(location));
    return list;
  } else if constexpr (std::is_same_v<T, CalendarTime>) {
    return value.unix_ns;
  } else if constexpr (std::is_same_v<T, NoteFields>) {
    Json object = Json::object();
    for (const auto& [key, field] : value) object[key] = std::visit([](const auto& held) { return Json(held); }, field);
    return object;
  } else {
    return value;
  }
}

template <typename T>
void read_value(const Json& json, T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto& names = names_of(value);
    const auto found = std::find(names.begin(), names.end(), json.get<std::string>());
    if (found == names.end()) throw file_format::Damaged("it holds the unknown name " + dump_json(json));
    value = static_cast<T>(found - names.begin());
  } else if constexpr (std::is_same_v<T, Location>) {
    read_object(json, value);
  } else if constexpr (std::is_same_v<T, std::optional<Location>>) {
    read_object(json, value.emplace());
  } else if constexpr (std::is_same_v<T, std::vector<Location>>) {
    for (const Json& location : json) read_object(location, value.emplace_back());
  } else if constexpr (std::is_same_v<T, NoteFields>) {
    for (const auto& item : json.items()) {
      const Json& field = item.value();
      if (field.is_number()) value[item.key()] = field.get<double>();
      if (field.is_boolean()) value[item.key()] = field.get<bool>() ? 1.0 : 0.0;
      if (field.is_string()) value[item.key()] = field.get<std::string>();
    }
  } else if constexpr (std::is_same_v<T, CalendarTime>) {
    value.unix_ns = read_count(json, int64_t{1} << 62);
  } else if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, std::optional<int64_t>>) {
    value = read_count(json, file_format::kMaxQuantity);
  } else if constexpr (std::is_same_v<T, int> || std::is_same_v<T, std::optional<int>>) {
    value = static_cast<int>(read_count(json, 1 << 30));
  } else {
    value = json.get<T>();
  }
}

template <typename T>
Json write_object(const T& value) {
  Json object = Json::object();
  keys([&object](const char* key, const auto& field) { object[key] = write_value(field); }, const_cast<T&>(value));
  return object;
}

template <typename T>
void read_object(const Json& json, T& value) {
  if (!json.is_object()) throw file_format::Damaged("a document is not an object");
  keys(
      [&json](const char* key, auto& field) {
        const auto found = json.find(key);
        if (found != json.end() && !found->is_null()) read_value(*found, field);
      },
      value);
}

}  // namespace

template <typename T>
std::string to_document(const T& value) {
  return dump_json(write_object(value), -1);
}

template <typename T>
T from_document(std::string_view text) {
  T value;
  read_object(parse_json(text, "a document"), value);
  return value;
}

template std::string to_document(const RunInfo&);
template std::string to_document(const Rank&);
template std::string to_document(const Location&);
template std::string to_document(const Segment&);
template std::string to_document(const Site&);
template std::string to_document(const Stack&);
template std::string to_document(const Note&);
template std::string to_document(const KernelWindow&);
template RunInfo from_document(std::string_view);
template Rank from_document(std::string_view);
template Location from_document(std::string_view);
template Segment from_document(std::string_view);
template Site from_document(std::string_view);
template Stack from_document(std::string_view);
template Note from_document(std::string_view);
template KernelWindow from_document(std::string_view);

}  // namespace torchpulse
