#include "present/memory_words.h"

#include <fmt/format.h>

#include "base/units.h"

namespace torchpulse {

const char* memory_heading(const MemoryAccount& memory) {
  if (memory.note && memory.note->failed_in) return "What filled the memory when it ran out";
  return memory.process_bytes ? "The tensors of a step, at their peak" : "What fills the memory at its peak";
}

std::vector<std::string> memory_sentences(const MemoryAccount& memory) {
  // Further from the measured batch, small errors would dwarf the answer.
  constexpr int64_t kFarthest = 100;
  std::vector<std::string> sentences;
  if (memory.note && memory.note->frozen_parameters > 0 && memory.note->trainable_parameters > 0) {
    sentences.push_back(fmt::format("{} parameters are trained, and {} are frozen.",
                                    format_count(memory.note->trainable_parameters.value_or(0)),
                                    format_count(memory.note->frozen_parameters.value_or(0))));
  }
  if (memory.evaluation_batch && !memory.is_guess) {
    sentences.push_back(fmt::format("The peak is probably an evaluation's, which took batches of up to {}.",
                                    format_count(*memory.evaluation_batch)));
  }
  if (!memory.limit_bytes) return sentences;
  const std::string limit = fmt::format("the {} {}", format_bytes(memory.limit_bytes), memory.limit_words);
  if (!memory.largest_batch || !memory.batch || memory.is_guess) {
    sentences.push_back(fmt::format("The limit is {}.", limit));
  } else if (memory.advised_batch >= kFarthest * *memory.batch) {
    sentences.push_back(fmt::format("If memory grows in proportion, a batch {} times as large should still fit in {}.",
                                    kFarthest, limit));
  } else {
    sentences.push_back(
        fmt::format("If memory grows in proportion, a batch of about {} (now {} a call) should fit in {}.",
                    format_count(*memory.largest_batch), format_count(*memory.batch), limit));
    if (memory.advised_batch < memory.largest_batch)
      sentences.back() +=
          fmt::format(" Above about {}, a Mac may swap.", format_count(memory.advised_batch.value_or(0)));
  }
  return sentences;
}

}  // namespace torchpulse
