#include "probe/batch.h"
#include "probe/hooks.h"
#include "probe/spans.h"

namespace torchpulse::probe {
namespace {

struct KnownLoader {
  int64_t identity = 0;
  uint32_t batch_size = 0;  // that it was asked for, or 0
};

// Of a loader or its iterator, which keeps no reference to it. A loader is known by its dataset, batch size and order:
// so one that is made anew for each epoch stays the same, and one that evaluates on the training set is another.
KnownLoader identify_loader(PyObject* owner, PyObject* dataset_name) {
  const Ref batches = attribute(owner, TORCHPULSE_NAME("_index_sampler"));
  const Ref order = stored_attribute(batches.get(), TORCHPULSE_NAME("sampler"));
  const auto size =
      static_cast<uint32_t>(integer_or(stored_attribute(batches.get(), TORCHPULSE_NAME("batch_size")).get(), 0));
  const uint64_t manner =
      (reinterpret_cast<uintptr_t>(order ? Py_TYPE(order.get()) : nullptr) + size) * 0x9E3779B97F4A7C15;
  const uint64_t dataset = reinterpret_cast<uintptr_t>(attribute(owner, dataset_name).get());
  return {static_cast<int64_t>(dataset >> 3 ^ manner >> 24), size};
}

// Forgotten whenever an iterator is made, since that may take an old one's address.
struct {
  PyObject* iterator = nullptr;
  KnownLoader loader;
  Batch::Layout layout{};
} latest_fetch;

}  // namespace

// DataLoader.__iter__(loader), or an iterator's __init__(iterator, loader).
PyObject* on_loader_iter(const Invocation& call) {
  latest_fetch.iterator = nullptr;
  if (!observing(Claim::loop) || inside_opaque_span()) return call.proceed();
  PyObject* loader = call.argument(call.argument_count() > 1 ? 1 : 0);
  const int64_t identity = identify_loader(loader, TORCHPULSE_NAME("dataset")).identity;
  const Ref number(PyLong_FromLongLong(identity));
  if (!call_back(state.callbacks.describe_loader.get(), loader, number.get())) return nullptr;
  const uint8_t depth = enter_span(wire::Fetch{.site = current_site(), .loader = identity, .begins_pass = true}.pack());
  PyObject* iterator = call.proceed();
  leave_span(depth);
  return iterator;
}

PyObject* on_loader_next(const Invocation& call) {
  if (!observing(Claim::weak) || inside_opaque_span()) return call.proceed();
  PyObject* iterator = call.argument(0);
  if (iterator != latest_fetch.iterator)
    latest_fetch = {iterator, identify_loader(iterator, TORCHPULSE_NAME("_dataset"))};
  const auto [identity, expected] = latest_fetch.loader;
  const uint8_t depth = enter_span(wire::Fetch{.site = usual_site(Call::next, identity), .loader = identity}.pack());
  PyObject* result = call.proceed();
  leave_span(depth, !result, Batch::size_of(result, expected, latest_fetch.layout));
  return result;
}

}  // namespace torchpulse::probe
