#include "probe/requests.h"

#include <algorithm>
#include <cmath>

#include "probe/call_facts.h"
#include "wire/tables.h"

namespace torchpulse::probe::requests {
namespace {

using wire::CallRow;

struct Thread {
  int64_t unread_strand = 0;  // that has given the GPU work and not waited since
  int64_t single_tokens = 0;  // calls in a row with one token
};
thread_local Thread this_thread;

// Requests take turns on one thread if each is a task of asyncio.
Ref current_task() {
  const Callbacks& lent = state.callbacks;
  const Ref loop = lent.running_loop ? quietly(PyObject_CallNoArgs(lent.running_loop.get())) : Ref();
  if (!loop || loop.get() == Py_None) return {};
  return call_back(lent.current_task.get(), loop.get());
}

// A server that answers on its main thread shows in the stack.
bool is_under_server() {
  const auto [entry, is_new] = state.now.served_sites.try_emplace(current_site(), false);
  if (!is_new) return entry->second;
  const std::string stack = stack_of(PyEval_GetFrame());
  for (const char* part : {"/socketserver.py", "/wsgiref/", "/gunicorn/", "/flask/", "/django/", "/celery/"})
    entry->second = entry->second || stack.find(part) != std::string::npos;
  return entry->second;
}

// False with the script's exception set.
bool place(CallRow& row, bool needs_server) {
  const Ref task = current_task();
  if (PyErr_Occurred()) return false;
  const unsigned long thread = PyThread_get_thread_ident();
  const uint64_t identity = task ? reinterpret_cast<uintptr_t>(task.get()) ^ thread : thread;
  row.strand = static_cast<int64_t>(identity * 0x9E3779B97F4A7C15 >> 34) + 1;
  const bool is_main = thread == state.main_thread;
  if (task || !is_main || (needs_server && is_under_server())) row.traits |= CallRow::kServed;
  return true;
}

void send(CallRow row, int64_t start_ns, int64_t end_ns) {
  static std::string& text = *new std::string;
  row.duration_ns = end_ns - start_ns;
  text.clear();
  wire::append_row(text, row);
  if (state.mode != Mode::on) return;
  state.now.ring.write({.time_ns = end_ns, .type = Type::table, .site = static_cast<uint32_t>(CallRow::kTable)}, text);
}

void await_gpu(CallRow& row) {
  row.traits |= CallRow::kUnread;
  this_thread.unread_strand = row.strand;
  has_used_gpu = true;
}

// Null with the script's exception set.
const Decoder* decoder_of(PyObject* module, uint32_t number) {
  constexpr size_t kMostKnown = 1024;
  if (const auto known = state.now.decoders.find(number); known != state.now.decoders.end()) return &known->second;
  const Ref facts = call_back(state.callbacks.describe_decoder.get(), module);
  if (!facts) return nullptr;
  Decoder decoder;
  for (Py_ssize_t i = 0; PyTuple_Check(facts.get()) && i < Py_SIZE(facts.get()); ++i) {
    const int64_t figure = integer_or(PyTuple_GetItem(facts.get(), i), 0);
    if (i == 0) decoder.weight_bytes = figure;
    if (i > 0) decoder.vocabularies.push_back(figure);
  }
  if (state.now.decoders.size() >= kMostKnown) state.now.decoders.clear();
  return &(state.now.decoders[number] = std::move(decoder));
}

// False with the script's exception set.
bool add_tokens(CallRow& row, const Invocation& call, PyObject* result) {
  // The cache grows evenly, so a few sizes give the rest.
  constexpr int64_t kFirstSizes = 2, kSizeEvery = 16;
  const Decoder* decoder = decoder_of(call.argument(0), static_cast<uint32_t>(row.subject));
  if (!decoder) return false;
  const auto& sizes = decoder->vocabularies;
  if (std::find(sizes.begin(), sizes.end(), output_shape(result).last()) == sizes.end()) return true;
  row.traits |= CallRow::kPredictsTokens;
  row.weight_bytes = decoder->weight_bytes;
  const int64_t count = this_thread.single_tokens = row.width == 1 ? this_thread.single_tokens + 1 : 0;
  if (count <= kFirstSizes || count % kSizeEvery == 0) row.cache_bytes = cache_bytes(result);
  return true;
}

void add_timestep(CallRow& row, const Invocation& call, const TensorShape& input, PyObject* result) {
  constexpr double kLargest = 1e6, kResolution = 1e9;
  if (input.rank < 2 || input.has_integers || output_shape(result).lengths != input.lengths) return;
  const std::optional<double> time = timestep_of(call);
  if (time && std::abs(*time) < kLargest) row.timestep = std::llround((*time + kLargest) * kResolution);
}

bool is_reported() { return state.mode == Mode::on && (state.muted == 0 || state.now.thread != PyThreadState_Get()); }

PyObject* send_border(CallRow row, bool generates) {
  if (state.mode != Mode::on) return new_none();
  if (generates) row.traits |= CallRow::kPredictsTokens;
  if (!place(row, row.kind == CallRow::kBegin)) return nullptr;
  const int64_t time_ns = now_ns();
  send(row, time_ns, time_ns);
  return new_none();
}

PyObject* py_begin_request(PyObject* /*module*/, PyObject* arguments) {
  PyObject* name = nullptr;
  int generates = 0;
  long long sequences = 0, width = 0;
  if (!PyArg_ParseTuple(arguments, "OpLL", &name, &generates, &sequences, &width)) return nullptr;
  if (state.mode == Mode::dormant) observing(Claim::loop);
  const uint32_t subject = state.mode == Mode::on ? name_number(text_of(name)) : 0;
  return send_border({.kind = CallRow::kBegin, .subject = subject, .rows = sequences, .width = width}, generates != 0);
}

PyObject* py_end_request(PyObject* /*module*/, PyObject* arguments) {
  int generates = 0, has_failed = 0;
  long long tokens = 0;
  if (!PyArg_ParseTuple(arguments, "pLp", &generates, &tokens, &has_failed)) return nullptr;
  return send_border({.kind = CallRow::kEnd, .traits = has_failed ? CallRow::kFailed : 0, .new_tokens = tokens},
                     generates != 0);
}

}  // namespace

PyObject* end_call(int64_t start_ns, uint32_t module, const Invocation* call, PyObject* result) {
  Ref output(result);
  if (!output || state.mode != Mode::on) return output.release();
  const int64_t end_ns = now_ns();
  CallRow row{.kind = CallRow::kCall, .subject = module};
  if (!place(row, true)) return nullptr;
  const CallFacts facts = call ? facts_of(*call) : CallFacts();
  row.rows = facts.input.lengths[0];
  row.arguments = facts.arguments;
  if (facts.is_for_decoder) row.traits |= CallRow::kForDecoder;
  if (call && facts.input.is_token_ids()) {
    row.width = facts.input.last();
    if (!facts.has_labels && !add_tokens(row, *call, result)) return nullptr;
  } else if (call && facts.arguments > 1) {
    add_timestep(row, *call, facts.input, result);
  }
  if (state.now.device_seen) {
    const TensorShape shape = output_shape(result);
    if (shape.rank > 0 ? shape.on_gpu : facts.input.on_gpu || facts.input.rank == 0) await_gpu(row);
  }
  send(row, start_ns, end_ns);
  return output.release();
}

PyObject* on_token(const Invocation& call) {
  const TensorShape ids = is_reported() ? TensorShape::of(call.argument(1)) : TensorShape();
  if (ids.is_token_ids()) {
    CallRow row{.kind = CallRow::kToken, .rows = ids.lengths[0], .width = ids.last()};
    if (!place(row, false)) return nullptr;
    if (ids.on_gpu) await_gpu(row);
    const int64_t time_ns = now_ns();
    send(row, time_ns, time_ns);
  }
  return call.proceed();
}

PyObject* run_as_read(const Invocation& call, Hook hook) {
  if (this_thread.unread_strand == 0 || !is_reported()) return hook(call);
  PyObject* tensor = call.convention == Invocation::Convention::vector ? call.argument(0) : call.self;
  const bool is_of_gpu = call.call == Call::synchronize || (is_plain_tensor(tensor) && !is_on_cpu(tensor));
  if (!is_of_gpu || call.keyword(TORCHPULSE_NAME("non_blocking")) == Py_True) return hook(call);
  const int64_t start_ns = now_ns();
  PyObject* result = hook(call);
  const bool stays_on_gpu = call.call == Call::to && !(is_plain_tensor(result) && is_on_cpu(result));
  if (!result || stays_on_gpu || this_thread.unread_strand == 0) return result;
  send({.kind = CallRow::kRead, .strand = std::exchange(this_thread.unread_strand, 0)}, start_ns, now_ns());
  return result;
}

PyMethodDef* functions() {
  static PyMethodDef table[] = {
      {"begin_request", py_begin_request, METH_VARARGS}, {"end_request", py_end_request, METH_VARARGS}, {}};
  return table;
}

}  // namespace torchpulse::probe::requests
