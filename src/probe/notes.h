// The notes that the probe writes without Python. src/store/notes.h reads them.
#pragma once

#include <cstdint>
#include <string>

namespace torchpulse::probe {

// `text` holds only digits and punctuation that JSON takes as it is.
inline std::string shape_note(uint32_t id, const std::string& text) {
  return R"({"kind": "shape", "fields": {"id": )" + std::to_string(id) + R"(, "text": ")" + text + "\"}}";
}

inline std::string failed_buffer_note(int64_t code) {
  return R"({"kind": "failed-buffer", "fields": {"code": )" + std::to_string(code > 0 ? code : 0) + "}}";
}

inline std::string other_threads_note() { return R"({"kind": "other-threads"})"; }

}  // namespace torchpulse::probe
