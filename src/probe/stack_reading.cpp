#include "probe/stack_reading.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <span>

#include "probe/state.h"

namespace torchpulse::probe {
namespace {

// What stays the same from one call of a function to the next.
struct FunctionFacts {
  FileKind kind = FileKind::runtime;
  std::string module, name, qualified_name;
  bool imports_torch = false;      // its module does
  bool works_on_arrays = false;    // to judge by the names in it, on NumPy's and not on tensors
  bool names_environment = false;  // one of its variables is called `env`, or the like
  bool is_launcher = false;        // it is in the file that an installer writes for a console script
  bool runs_loop = false;

  std::string_view package() const { return std::string_view(module).substr(0, module.find('.')); }
};

struct StackFrame {
  Ref frame;
  FunctionFacts* function;
};
using StackFrames = std::vector<StackFrame>;  // the innermost first

// By code object, to which it holds a reference.
auto& known_functions = *new std::unordered_map<PyObject*, FunctionFacts>;

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> all) {
  return std::find(all.begin(), all.end(), text) != all.end();
}

bool mentions(std::string text, std::initializer_list<std::string_view> parts) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return std::any_of(parts.begin(), parts.end(), [&](std::string_view part) { return text.find(part) != text.npos; });
}

// Of the globals, attributes and variables that a function uses.
std::vector<std::string> names_in(PyObject* code) {
  std::vector<std::string> names;
  for (PyObject* member : {TORCHPULSE_NAME("co_names"), TORCHPULSE_NAME("co_varnames")}) {
    const Ref tuple = attribute(code, member);
    for (Py_ssize_t i = 0; tuple && PyTuple_Check(tuple.get()) && i < PyTuple_Size(tuple.get()); ++i)
      names.push_back(text_of(PyTuple_GetItem(tuple.get(), i)));
  }
  return names;
}

bool is_environment_name(const std::string& name) {
  return name.ends_with("env") || name.ends_with("envs") || name == "environment";
}

// NumPy's functions and PyTorch's operators look alike from outside, since neither has a Python frame.
bool works_on_arrays(const std::string& function, const std::vector<std::string>& names) {
  const auto uses = [&names](std::initializer_list<std::string_view> wanted) {
    return std::any_of(names.begin(), names.end(), [&](const std::string& name) { return is_one_of(name, wanted); });
  };
  if (mentions(function, {"forward", "backward", "loss"}) || uses({"F", "nn", "softmax", "backward"})) return false;
  if (uses({"numpy"})) return true;
  return uses({"np", "cv2", "scipy"}) && !uses({"torch", "view", "unsqueeze", "permute", "to", "device", "contiguous"});
}

FunctionFacts learn_function(PyObject* frame, PyObject* code) {
  const std::string file = text_of(attribute(code, TORCHPULSE_NAME("co_filename")).get());
  FunctionFacts facts{.kind = kind_of_file(file),
                      .name = text_of(attribute(code, TORCHPULSE_NAME("co_name")).get()),
                      .qualified_name = text_of(attribute(code, TORCHPULSE_NAME("co_qualname")).get()),
                      .is_launcher = !file.ends_with(".py") && file.find("bin/") != file.npos};
  if (facts.qualified_name.empty()) facts.qualified_name = facts.name;
  const std::vector<std::string> names = names_in(code);
  facts.names_environment = std::any_of(names.begin(), names.end(), is_environment_name);
  facts.works_on_arrays = works_on_arrays(facts.name, names);
  const Ref globals = attribute(frame, TORCHPULSE_NAME("f_globals"));
  if (!globals || !PyDict_Check(globals.get())) return facts;
  facts.module = text_of(PyDict_GetItemString(globals.get(), "__name__"));
  for (const char* name : {"torch", "nn", "F", "Tensor"})
    facts.imports_torch = facts.imports_torch || PyDict_GetItemString(globals.get(), name);
  // These two work on the tensors that they are given, without the import.
  facts.imports_torch = facts.imports_torch || is_one_of(facts.package(), {"torch", "einops", "opt_einsum"});
  return facts;
}

StackFrames frames_from(PyFrameObject* innermost) {
  constexpr size_t kMaxFunctions = 16384, kMaxFrames = 256;
  StackFrames frames;
  Ref frame = Ref::borrow(reinterpret_cast<PyObject*>(innermost));
  while (frame && frame.get() != Py_None && frames.size() < kMaxFrames) {
    Ref code(reinterpret_cast<PyObject*>(PyFrame_GetCode(reinterpret_cast<PyFrameObject*>(frame.get()))));
    auto known = known_functions.find(code.get());
    if (known == known_functions.end() && known_functions.size() < kMaxFunctions) {
      FunctionFacts facts = learn_function(frame.get(), code.get());
      known = known_functions.emplace(code.release(), std::move(facts)).first;
    }
    Ref caller = attribute(frame.get(), TORCHPULSE_NAME("f_back"));
    if (known != known_functions.end()) frames.push_back({std::move(frame), &known->second});
    frame = std::move(caller);
  }
  return frames;
}

// frames.size() if there is none.
template <typename Test>
size_t innermost_that(const StackFrames& frames, Test test) {
  size_t index = 0;
  while (index < frames.size() && !test(*frames[index].function)) ++index;
  return index;
}

void mark_loop(const StackFrames& frames, size_t first) {
  for (size_t i = first; i < frames.size(); ++i) frames[i].function->runs_loop = true;
}

bool calls_module(const FunctionFacts& function) {
  return function.module == "torch.nn.modules.module" && is_one_of(function.name, {"_call_impl", "inner"});
}

bool is_decorator(const FunctionFacts& function) {
  return function.qualified_name.find("<locals>") != std::string::npos || function.module == "contextlib" ||
         is_one_of(function.name, {"wrapper", "wrapped", "inner", "decorate_context"});
}

std::string_view role_of(const FunctionFacts& function, const FunctionFacts& caller) {
  if (function.kind == FileKind::runtime || function.runs_loop) return "";
  const std::string& name = function.name;
  // Lightning's own loops have methods with such names.
  if ((name.starts_with("on_") || name.starts_with("_on_")) && !mentions(function.module, {".loops."}))
    return "callback";
  if (is_one_of(name, {"step", "reset", "step_wait", "_step", "_reset"}) &&
      (caller.names_environment || mentions(function.module + function.qualified_name, {"env", "gym"})))
    return "environment";
  if (mentions(name, {"rollout", "episode", "self_play", "selfplay"})) return "rollout";
  if (function.kind != FileKind::user) return "";
  if (calls_module(caller) && !mentions(name, {"forward", "wrap", "_step"})) return "hook";
  return caller.module.starts_with("torch.utils.data.") ? "dataset" : "";
}

// PyTorch also has tools that are no part of training.
bool is_training_machinery(const FunctionFacts& function) {
  if (function.package() == "torchpulse") return true;
  return function.package() == "torch" && function.name != "__repr__" && !function.name.ends_with("state_dict") &&
         !mentions(function.module, {"tensorboard", "serialization", "cuda.memory", "profiler.profiler", ".hub"});
}

// "sklearn.metrics.f1_score" for f1_score in sklearn.metrics._classification.
std::string public_name(const FunctionFacts& function) {
  return function.module.substr(0, function.module.find("._")) + "." + function.qualified_name;
}

// The names of the script's values and phases come from the same stock, and must not run out.
uint32_t detail_number(const std::string& detail) {
  constexpr size_t kMaxDetails = 1024;
  Recording& now = state.now;
  if (detail.size() <= 2) return 0;
  if (!now.names.contains(detail) && now.sample_details++ >= kMaxDetails) return 0;
  return name_number(detail);
}

// Under trainer.train() or a console script, the user's line says nothing. The line is then that of the function with
// a role, or else the innermost of the package that runs the loop.
size_t line_in_library(const StackFrames& frames, size_t loop, size_t with_role) {
  if (with_role < loop) return with_role;
  const std::string_view package = frames[loop].function->package();
  return innermost_that(frames, [package](const FunctionFacts& function) { return function.package() == package; });
}

// Before Python 3.12 a comprehension is a function of its own.
size_t outside_comprehensions(const StackFrames& frames, size_t line) {
  while (line + 1 < frames.size() && frames[line + 1].function->module == frames[line].function->module &&
         is_one_of(frames[line].function->name, {"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"}))
    ++line;
  return line;
}

const FunctionFacts* callee_in(std::span<const StackFrame> under) {
  for (auto frame = under.rbegin(); frame != under.rend(); ++frame) {
    if (!is_decorator(*frame->function) && frame->function->kind != FileKind::user) return frame->function;
  }
  return under.empty() || under.back().function->kind == FileKind::user ? nullptr : under.back().function;
}

bool owns_its_calls(const FunctionFacts& function) {
  return calls_module(function) || function.module == "torch.utils.data.dataloader";
}

// `callee` may be null. If it is PyTorch's, it is one of the tools that are no part of training.
bool is_without_pytorch(const FunctionFacts& running, const FunctionFacts* callee) {
  if (!callee)
    return running.kind == FileKind::user ? running.works_on_arrays && !running.runs_loop : !running.imports_torch;
  return !running.imports_torch || !callee->imports_torch || callee->package() == "torch";
}

uint32_t caller_site(const StackFrames& frames, size_t line) {
  if (frames[line].function->runs_loop) return 0;
  for (size_t i = line + 1; i < frames.size(); ++i) {
    if (frames[i].function->kind == FileKind::user) return site_at(frames[outside_comprehensions(frames, i)].frame);
  }
  return 0;
}

}  // namespace

void note_loop_functions(PyFrameObject* frame, bool anew) {
  if (anew) {
    for (auto& entry : known_functions) entry.second.runs_loop = false;
  }
  mark_loop(frames_from(frame), 0);
}

std::optional<wire::Sample> read_stack(PyFrameObject* innermost) {
  using wire::Sample;
  const StackFrames frames = frames_from(innermost);
  mark_loop(frames,
            innermost_that(frames, [](auto& it) { return it.module == "torch.autograd" && it.name == "backward"; }));

  size_t with_role = 0;
  std::string_view role;
  for (; with_role + 1 < frames.size(); ++with_role) {
    role = role_of(*frames[with_role].function, *frames[with_role + 1].function);
    if (!role.empty()) break;
  }
  const size_t user = innermost_that(frames, [](auto& it) { return it.kind == FileKind::user; });
  const size_t loop = innermost_that(frames, [](auto& it) { return it.runs_loop && it.kind != FileKind::runtime; });
  const size_t line = outside_comprehensions(frames, loop < user ? line_in_library(frames, loop, with_role) : user);
  if (line >= frames.size()) return Sample();
  // The jump back to a loop's start may have no line.
  if (PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frames[line].frame.get())) <= 0) return std::nullopt;

  const auto under = std::span(frames).first(line);
  const FunctionFacts* callee = callee_in(under);
  const bool is_owned = std::any_of(under.begin(), under.end(), [](auto& it) { return owns_its_calls(*it.function); });
  const bool in_pytorch = is_owned || (callee && is_training_machinery(*callee));
  if (is_owned || (callee && callee->package() == "torchpulse")) callee = nullptr;
  Sample sample{.site = site_at(frames[line].frame), .caller = caller_site(frames, line)};
  if (in_pytorch) {
    sample.traits |= Sample::kInPyTorch;
  } else if (is_without_pytorch(*frames.front().function, callee)) {
    sample.traits |= Sample::kWithoutPyTorch;
  }
  // The package behind a console script is the user's program.
  if (loop < user && user < frames.size() && !frames[user].function->is_launcher) sample.traits |= Sample::kInLibrary;
  const std::string part = role.empty() ? "" : frames[with_role].function->qualified_name;
  sample.detail = detail_number((callee ? public_name(*callee) : "") + '\n' + std::string(role) + '\n' + part);
  return sample;
}

}  // namespace torchpulse::probe
