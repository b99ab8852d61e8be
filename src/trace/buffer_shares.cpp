#include <algorithm>
#include <cmath>
#include <numeric>

#include "trace/attribution.h"

namespace torchpulse::trace {
namespace {

// Launches, bytes and FLOPs, or the nanoseconds that one of each takes.
using Amounts = std::array<double, 3>;

struct Filled {
  const Activity* buffer;
  std::vector<const WorkItem*> items;
  Amounts amounts{};
};

Amounts amounts_of(const WorkItem& item) { return {1, item.bytes, item.flops}; }

double cost_at(const Amounts& amounts, const Amounts& prices) {
  return std::inner_product(amounts.begin(), amounts.end(), prices.begin(), 0.0);
}

// Work goes into the next buffer that is committed. What the look's last step left in the open buffer stands for what
// the step before the look left in the first.
std::vector<Filled> fill_buffers(const Look& look, const std::vector<Activity>& buffers) {
  std::vector<Filled> filled;
  for (const Activity& buffer : buffers) filled.push_back({&buffer, {}, {}});
  size_t next = 0;
  for (const WorkItem& item : look.items()) {
    while (next < filled.size() && filled[next].buffer->launch_ns < item.start_ns) ++next;
    Filled& its = filled[next % filled.size()];
    its.items.push_back(&item);
    const Amounts added = amounts_of(item);
    for (size_t i = 0; i < added.size(); ++i) its.amounts[i] += added[i];
  }
  return filled;
}

// The prices that best explain the buffers' times, by multiplicative updates, which keep them positive. They start as
// those of a typical Apple GPU.
Amounts fitted_prices(const std::vector<Filled>& filled) {
  constexpr int kRounds = 200;
  Amounts prices = {4000, 1e-2, 3e-4};
  for (int round = 0; round < kRounds; ++round) {
    Amounts measured{}, expected{};
    for (const Filled& its : filled) {
      if (its.items.empty()) continue;
      const double ratio =
          static_cast<double>(its.buffer->end_ns - its.buffer->start_ns) / cost_at(its.amounts, prices);
      for (size_t i = 0; i < prices.size(); ++i) {
        measured[i] += its.amounts[i] * ratio;
        expected[i] += its.amounts[i];
      }
    }
    for (size_t i = 0; i < prices.size(); ++i) prices[i] *= expected[i] > 0 ? measured[i] / expected[i] : 1;
    prices[0] = std::max(prices[0], 1.0);
  }
  return prices;
}

}  // namespace

std::vector<Activity> share_out_buffers(const Look& look, std::vector<Activity> buffers) {
  std::erase_if(buffers, [](const Activity& buffer) { return buffer.end_ns <= buffer.start_ns; });
  if (buffers.empty()) return {};
  std::stable_sort(buffers.begin(), buffers.end(), [](auto& a, auto& b) { return a.launch_ns < b.launch_ns; });
  const std::vector<Filled> filled = fill_buffers(look, buffers);
  const Amounts prices = fitted_prices(filled);
  std::vector<Activity> pieces;
  for (const Filled& its : filled) {
    const Activity& buffer = *its.buffer;
    if (its.items.empty()) pieces.push_back({buffer.launch_ns, buffer.start_ns, buffer.end_ns});
    const double scale = static_cast<double>(buffer.end_ns - buffer.start_ns) / cost_at(its.amounts, prices);
    double cost = 0;
    int64_t start_ns = buffer.start_ns;
    for (const WorkItem* item : its.items) {
      cost += cost_at(amounts_of(*item), prices);
      const int64_t end_ns = buffer.start_ns + std::llround(cost * scale);
      pieces.push_back({buffer.launch_ns, start_ns, end_ns, item->op, item->name});
      start_ns = end_ns;
    }
  }
  return pieces;
}

}  // namespace torchpulse::trace
