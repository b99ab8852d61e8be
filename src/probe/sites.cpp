#include "probe/sites.h"

#include "probe/state.h"

namespace torchpulse::probe {
namespace {

// Scripts that generate code or names without end must not make these tables grow without end.
constexpr size_t kMaxCodes = 65536, kMaxLines = 16384, kMaxNames = 4096, kMaxNameBytes = 256;

std::vector<std::string>& runtime_folders = *new std::vector<std::string>;

PyFrameObject* as_frame(const Ref& frame) { return reinterpret_cast<PyFrameObject*>(frame.get()); }

Ref code_of(const Ref& frame) { return Ref(reinterpret_cast<PyObject*>(PyFrame_GetCode(as_frame(frame)))); }

Ref caller_of(const Ref& frame) {
  Ref caller = attribute(frame.get(), TORCHPULSE_NAME("f_back"));
  return caller.get() == Py_None ? Ref() : std::move(caller);
}

std::string file_of(const Ref& code) { return text_of(attribute(code.get(), TORCHPULSE_NAME("co_filename")).get()); }

std::string function_of(const Ref& code) { return text_of(attribute(code.get(), TORCHPULSE_NAME("co_name")).get()); }

FileKind kind_of_code(const Ref& code) {
  auto& kinds = state.now.file_kinds;
  if (const auto known = kinds.find(code.get()); known != kinds.end()) return known->second;
  if (kinds.size() >= kMaxCodes) return FileKind::runtime;
  Py_INCREF(code.get());
  return kinds[code.get()] = kind_of_file(file_of(code));
}

uint32_t define_line(const Ref& frame, const Ref& code) {
  auto& lines = state.now.lines;
  const int line = PyFrame_GetLineNumber(as_frame(frame));
  const std::string file = file_of(code);
  const std::string key = file + ':' + std::to_string(line);
  if (const auto known = lines.find(key); known != lines.end()) return known->second;
  const auto number = static_cast<uint32_t>(lines.size() + 1);
  const bool defined =
      number <= kMaxLines && emit_text(wire::SiteDefinition{number, line}.pack(), file + '\0' + function_of(code));
  return defined ? lines[key] = number : 0;
}

// The user's, and a library's under it. Either may be null.
std::pair<Ref, Ref> innermost_frames(PyFrameObject* innermost) {
  Ref library, frame = Ref::borrow(reinterpret_cast<PyObject*>(innermost));
  for (; frame; frame = caller_of(frame)) {
    const FileKind kind = kind_of_code(code_of(frame));
    if (kind == FileKind::user) break;
    if (kind == FileKind::library && !library) library = Ref::borrow(frame.get());
  }
  return {std::move(frame), std::move(library)};
}

}  // namespace

// Keyed by instruction, since finding a line number takes time in proportion to the function's length.
uint32_t site_at(const Ref& frame) {
  const Ref code = code_of(frame);
  const Instruction key{code.get(), integer_or(attribute(frame.get(), TORCHPULSE_NAME("f_lasti")).get(), 0)};
  auto& sites = state.now.sites;
  if (const auto known = sites.find(key); known != sites.end()) return known->second;
  const uint32_t site = define_line(frame, code);
  // kind_of_code() keeps the code alive, so that no other takes its address.
  if (site != 0 && sites.size() < kMaxCodes && kind_of_code(code) != FileKind::runtime) sites[key] = site;
  return site;
}

void set_runtime_folders(std::vector<std::string> folders) { runtime_folders = std::move(folders); }

FileKind kind_of_file(const std::string& file) {
  const auto holds = [&file](const char* part) { return file.find(part) != std::string::npos; };
  if (file.starts_with("<frozen") || file.starts_with("<eval_with_key") || holds("/torchinductor_"))
    return FileKind::runtime;
  for (const std::string& folder : runtime_folders) {
    // Installed packages can lie inside the standard library's folder.
    if (file.starts_with(folder) && file.find("site-packages/", folder.size()) == std::string::npos)
      return FileKind::runtime;
  }
  return holds("/site-packages/") || holds("/dist-packages/") || file == "<string>" ? FileKind::library
                                                                                    : FileKind::user;
}

std::pair<uint32_t, uint32_t> sites_of(PyFrameObject* innermost) {
  const auto [user, library] = innermost_frames(innermost);
  return {user ? site_at(user) : library ? site_at(library) : 0, library ? site_at(library) : 0};
}

uint32_t site_of(PyFrameObject* innermost) {
  const auto [user, library] = innermost_frames(innermost);
  return user ? site_at(user) : library ? site_at(library) : 0;
}

uint32_t usual_site(Call call, int64_t identity) {
  constexpr int64_t kShortStep = 20 * kMillisecond;
  // A prime, so that the checks do not keep step with a loop's own period.
  constexpr uint32_t kAgreeing = 32, kCheckEvery = 61;
  // A step often calls several modules, such as a model and a loss, or two optimizers.
  auto& known = state.now.usual_sites[static_cast<size_t>(call)];
  auto found = std::find_if(known.begin(), known.end(), [&](const UsualSite& it) { return it.identity == identity; });
  UsualSite& usual = found != known.end() ? *found : known[state.now.usual_sites_begun++ % known.size()];
  const int64_t typical = state.typical_step_ns.load(std::memory_order_relaxed);
  const bool trusted = usual.identity == identity && usual.streak >= kAgreeing && typical > 0 && typical < kShortStep;
  if (trusted && ++usual.skipped % kCheckEvery != 0) return usual.site;
  const uint32_t site = current_site();
  usual = {identity, site,
           usual.identity == identity && usual.site == site ? std::min(usual.streak + 1, kAgreeing) : 0};
  return site;
}

std::string stack_of(PyFrameObject* innermost) {
  constexpr int kMaxFrames = 40;
  std::string stack;
  Ref frame = Ref::borrow(reinterpret_cast<PyObject*>(innermost));
  for (int count = 0; frame && count < kMaxFrames; ++count, frame = caller_of(frame)) {
    const Ref code = code_of(frame);
    const std::string line = std::to_string(PyFrame_GetLineNumber(as_frame(frame)));
    stack.insert(0, "  File \"" + file_of(code) + "\", line " + line + ", in " + function_of(code) + "\n");
  }
  return stack;
}

int recursion_depth() {
  Ref frame = Ref::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  if (!frame) return 0;
  const Ref code = code_of(frame);
  int count = 0;
  for (; frame; frame = caller_of(frame)) count += code_of(frame).get() == code.get();
  return count;
}

uint32_t name_number(const std::string& name) {
  auto& names = state.now.names;
  if (const auto known = names.find(name); known != names.end()) return known->second;
  const auto number = static_cast<uint32_t>(names.size() + 1);
  const bool defined = number <= kMaxNames &&
                       emit_text({.type = Type::name, .site = number}, std::string_view(name).substr(0, kMaxNameBytes));
  return defined ? names[name] = number : 0;
}

}  // namespace torchpulse::probe
