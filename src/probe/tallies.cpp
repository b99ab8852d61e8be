#include "probe/tallies.h"

#include <map>
#include <tuple>

#include "probe/spans.h"

namespace torchpulse::probe {
namespace {

struct TallyPlace {
  std::string file, function;
  int line = 0;
  bool imports = false;  // the line was importing a library
};

struct Tally {
  std::string function;
  int64_t calls = 0, time_ns = 0;
};

using Tallies = std::map<std::tuple<std::string_view, std::string, int>, Tally>;
Tallies& tallies = *new Tallies;

bool in_forced_collection = false;

// Compiling collects garbage and restores switches, and is timed as a whole.
bool tallying() { return state.mode == Mode::on && state.muted == 0 && !inside_span(Call::compile); }

// Not current_site(): a collection can begin inside that.
TallyPlace tally_place() {
  TallyPlace place;
  Ref frame = Ref::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; frame && frame.get() != Py_None; frame = attribute(frame.get(), TORCHPULSE_NAME("f_back"))) {
    auto* typed = reinterpret_cast<PyFrameObject*>(frame.get());
    const Ref code(reinterpret_cast<PyObject*>(PyFrame_GetCode(typed)));
    std::string file = text_of(attribute(code.get(), TORCHPULSE_NAME("co_filename")).get());
    place.imports = place.imports || file.starts_with("<frozen importlib");
    if (kind_of_file(file) != FileKind::user) continue;
    place.file = std::move(file);
    place.function = text_of(attribute(code.get(), TORCHPULSE_NAME("co_name")).get());
    place.line = PyFrame_GetLineNumber(typed);
    break;
  }
  return place;
}

void add_tally(std::string_view cause, const TallyPlace& place, int64_t time_ns) {
  constexpr size_t kMaxTallies = 256;
  Tally& tally = tallies.size() < kMaxTallies ? tallies[{cause, place.file, place.line}] : tallies[{cause, "", 0}];
  tally.function = place.function;
  ++tally.calls;
  tally.time_ns += time_ns;
}

PyObject* run_tallied(const Invocation& call, std::string_view cause) {
  if (!tallying()) return call.proceed();
  const int64_t start_ns = now_ns();
  PyObject* result = call.proceed();
  const int64_t time_ns = now_ns() - start_ns;
  if (result) add_tally(cause, tally_place(), time_ns);
  return result;
}

PyObject* on_forced_collection(const Invocation& call) {
  if (in_forced_collection) return call.proceed();
  in_forced_collection = true;
  PyObject* result = run_tallied(call, "forced-gc");
  in_forced_collection = false;
  return result;
}

PyObject* on_cache_flush(const Invocation& call) { return run_tallied(call, "cache-flush"); }

// Anomaly detection makes this call for every operator, so no line is looked for.
PyObject* on_anomaly_stack(const Invocation& call) {
  if (!tallying()) return call.proceed();
  const int64_t start_ns = now_ns();
  PyObject* result = call.proceed();
  add_tally("anomaly-stack", {}, now_ns() - start_ns);
  return result;
}

constexpr std::array<std::string_view, 3> kSetters = {"anomaly", "cudnn-benchmark", "threads"};

// A setter gets one object, or a tuple. A call that switches off is of no interest.
template <size_t Index>
PyObject* on_setter(const Invocation& call) {
  auto* value = static_cast<PyObject*>(call.first);
  if (value && PyTuple_Check(value) && PyTuple_Size(value) > 0) value = PyTuple_GetItem(value, 0);
  return value == Py_False ? call.proceed() : run_tallied(call, kSetters[Index]);
}

// By address, which keeps no loader alive. A new loader takes the entry of a dead one at its address.
using LoaderPlaces = std::map<PyObject*, TallyPlace>;
LoaderPlaces& loader_places = *new LoaderPlaces;

PyObject* on_new_loader(const Invocation& call) {
  constexpr size_t kMaxLoaders = 256;
  if (loader_places.size() >= kMaxLoaders) loader_places.clear();
  if (state.mode != Mode::off) loader_places[call.argument(0)] = tally_place();
  return call.proceed();
}

}  // namespace

bool tally_calls(PyObject* function, std::string_view cause) {
  constexpr std::array<Hook, kSetters.size()> kSetterHooks = {on_setter<0>, on_setter<1>, on_setter<2>};
  if (cause == "anomaly-stack") return intercept(function, on_anomaly_stack, Call::end);
  if (cause == "loader") return intercept(function, on_new_loader, Call::end);
  if (!PyCFunction_Check(function)) return false;
  if (cause == "forced-gc") return intercept(function, on_forced_collection, Call::end);
  if (cause == "cache-flush") return intercept(function, on_cache_flush, Call::end);
  const auto index = static_cast<size_t>(std::find(kSetters.begin(), kSetters.end(), cause) - kSetters.begin());
  const int convention = PyCFunction_GetFlags(function) & (METH_O | METH_VARARGS);
  return index < kSetters.size() && convention != 0 && intercept(function, kSetterHooks[index], Call::end);
}

PyObject* on_collection(PyObject* /*module*/, PyObject* arguments) {
  // Python collects whenever so many objects have been added, so collections show which line adds them.
  constexpr int kHeapSampleEvery = 8;  // tallies.py counts on it
  constexpr int64_t kWorthALine = kMillisecond;
  static int64_t start_ns = 0, early_collections = 0;
  PyObject* phase = PyTuple_Size(arguments) > 0 ? PyTuple_GetItem(arguments, 0) : nullptr;
  if (!phase || !PyUnicode_Check(phase) || in_forced_collection || !tallying()) {
    start_ns = 0;
  } else if (PyUnicode_CompareWithASCIIString(phase, "start") == 0) {
    start_ns = now_ns();
  } else if (state.now.steps == 0) {
    if (++early_collections % kHeapSampleEvery == 0) {
      if (const TallyPlace place = tally_place(); !place.imports) add_tally("heap", place, 0);
    }
  } else if (start_ns > 0) {
    const int64_t time_ns = now_ns() - std::exchange(start_ns, 0);
    add_tally("automatic-gc", time_ns >= kWorthALine ? tally_place() : TallyPlace(), time_ns);
  }
  return Ref::borrow(Py_None).release();
}

PyObject* loader_place(PyObject* loader) {
  const auto found = loader_places.find(loader);
  if (found == loader_places.end() || found->second.file.empty()) return Ref::borrow(Py_None).release();
  return Py_BuildValue("(sis)", found->second.file.c_str(), found->second.line, found->second.function.c_str());
}

PyObject* take_tallies() {
  const Tallies taken = std::exchange(tallies, {});
  Ref list(PyList_New(0));
  if (!list) return nullptr;
  for (const auto& [key, tally] : taken) {
    const auto& [cause, file, line] = key;
    const Ref row(Py_BuildValue("(ssisLL)", std::string(cause).c_str(), file.c_str(), line, tally.function.c_str(),
                                static_cast<long long>(tally.calls), static_cast<long long>(tally.time_ns)));
    if (!row || PyList_Append(list.get(), row.get()) != 0) return nullptr;
  }
  return list.release();
}

}  // namespace torchpulse::probe
