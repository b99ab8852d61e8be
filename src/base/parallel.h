#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace torchpulse {

// Calls work(i) for each i below `count`, on a few threads if there are many. It throws what a call has thrown.
template <typename Work>
void for_each_in_parallel(size_t count, Work work) {
  constexpr size_t kCallsForAThread = 64, kMostThreads = 8;
  const size_t threads =
      std::min({count / kCallsForAThread, kMostThreads, size_t{std::thread::hardware_concurrency()}});
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> helpers;
  // With both policies, a helper for which there is no thread runs in get().
  for (size_t i = 1; i < threads; ++i)
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, take_turns));
  take_turns();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace torchpulse
