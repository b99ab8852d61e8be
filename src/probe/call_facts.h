// What the arguments and the result of a model's call show, without reading from a GPU or running the script's code.
#pragma once

#include <array>
#include <optional>

#include "probe/intercept.h"

namespace torchpulse::probe {

struct TensorShape {
  size_t rank = 0;  // 0 also for no tensor
  std::array<int64_t, 5> lengths{};
  bool has_integers = false, on_gpu = false;

  static TensorShape of(PyObject* object);
  int64_t last() const { return rank > 0 ? lengths[rank - 1] : 0; }
  bool is_token_ids() const { return has_integers && rank == 2; }
};

struct CallFacts {
  TensorShape input;            // the token ids, or else the first tensor
  bool is_for_decoder = false;  // the ids are those of an encoder-decoder model's second half
  bool has_labels = false;      // so it scores a text, and makes none
  int64_t arguments = 0;        // that are not None
};

CallFacts facts_of(const Invocation& call);

// The logits, or else the first tensor.
TensorShape output_shape(PyObject* result);

// The value of the argument after the first, if that is a number, or a tensor of them on the CPU.
std::optional<double> timestep_of(const Invocation& call);

// Of the tensors that a language model returns for its next call.
int64_t cache_bytes(PyObject* result);

}  // namespace torchpulse::probe
