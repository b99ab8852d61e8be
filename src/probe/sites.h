// Source lines and names cross the ring as numbers, each defined once. Nothing here runs Python code.
#pragma once

#include <vector>

#include "probe/object.h"
#include "wire/event.h"

namespace torchpulse::probe {

enum class FileKind : uint8_t { runtime, library, user };

// `folders` hold Python itself, PyTorch and torchpulse.
void set_runtime_folders(std::vector<std::string> folders);
FileKind kind_of_file(const std::string& file);

// The line that a frame is at; 0 when there are too many.
uint32_t site_at(const Ref& frame);

// The innermost line of the user's own code at or above `frame`; failing that, of a library. 0 if there is none.
uint32_t site_of(PyFrameObject* frame);
// The same, and the innermost line of a library under it.
std::pair<uint32_t, uint32_t> sites_of(PyFrameObject* frame);
inline uint32_t current_site() { return site_of(PyEval_GetFrame()); }

// current_site() for a call that every step makes, of which `identity` is the module, loader or optimizer. Where steps
// are so short that walking the stack would show, a call that keeps coming from one line is checked only now and then.
uint32_t usual_site(wire::Call call, int64_t identity);

// The frames from `frame` outwards, as a traceback lists them.
std::string stack_of(PyFrameObject* frame);

// How many frames from the current one outwards run the same code as it.
int recursion_depth();

// 0 when there are too many.
uint32_t name_number(const std::string& name);

}  // namespace torchpulse::probe
