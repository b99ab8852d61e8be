// One writer and one reader share a ring, and neither ever waits for the other.
//
// The writer fills slots and then publishes `head`; the reader copies them and then publishes `tail`. An event with
// text takes several slots and is published whole. A write that does not fit is dropped and counted. The writer may
// die at any moment or scribble on the ring, so the reader trusts nothing in it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <string>

#include "wire/event.h"

namespace torchpulse::wire {

// Half a second of the fastest loops.
constexpr uint64_t kSlots = 1 << 17;

struct Ring {
  alignas(128) std::atomic<uint64_t> head;
  std::atomic<uint64_t> dropped;
  uint32_t version;
  alignas(128) std::atomic<uint64_t> tail;
  alignas(128) std::array<Event, kSlots> slots;
};
static_assert(std::atomic<uint64_t>::is_always_lock_free);

constexpr uint64_t slots_for_text(size_t bytes) { return (bytes + sizeof(Event) - 1) / sizeof(Event); }

class RingWriter {
 public:
  RingWriter() = default;
  explicit RingWriter(Ring* ring) : ring_(ring) {}

  Ring* ring() const { return ring_; }

  // Reads can come by the thousand, so they leave the last quarter of the ring to the steps.
  bool write(const Event& event) {
    if (!make_room(event.type == Type::wait ? kSlots / 4 : 1)) return false;
    ring_->slots[head_++ % kSlots] = event;
    ring_->head.store(head_, std::memory_order_release);
    return true;
  }

  bool write(Event event, std::string_view text) {
    text = text.substr(0, kMaxText);
    if (!make_room(1 + slots_for_text(text.size()))) return false;
    event.a = static_cast<int64_t>(text.size());
    ring_->slots[head_++ % kSlots] = event;
    for (size_t offset = 0; offset < text.size(); offset += sizeof(Event)) {
      void* slot = &ring_->slots[head_++ % kSlots];
      std::memcpy(slot, text.data() + offset, std::min(sizeof(Event), text.size() - offset));
    }
    ring_->head.store(head_, std::memory_order_release);
    return true;
  }

 private:
  bool make_room(uint64_t slots) {
    if (head_ + slots - tail_ <= kSlots) return true;
    tail_ = std::min(head_, ring_->tail.load(std::memory_order_acquire));
    if (head_ + slots - tail_ <= kSlots) return true;
    ring_->dropped.store(++dropped_, std::memory_order_relaxed);
    return false;
  }

  Ring* ring_ = nullptr;
  uint64_t head_ = 0, tail_ = 0, dropped_ = 0;
};

class RingReader {
 public:
  explicit RingReader(Ring* ring) : ring_(ring) {}

  // Calls visit(event, text) for all that is published, and returns the number of slots that took.
  template <typename Visit>
  uint64_t drain(Visit visit) {
    const uint64_t head = ring_->head.load(std::memory_order_acquire);
    const uint64_t count = head - tail_;
    if (count > kSlots) {
      ++unreadable_;
      tail_ = head;
    }
    while (tail_ != head) {
      const Event event = ring_->slots[tail_++ % kSlots];
      if (well_formed(event) && read_text(event, head)) {
        visit(event, std::string_view(text_));
      } else {
        ++unreadable_;
      }
    }
    ring_->tail.store(tail_, std::memory_order_release);
    const uint64_t dropped = ring_->dropped.load(std::memory_order_relaxed);
    if (dropped < kMostDropped) dropped_ = std::max(dropped_, dropped);
    return std::min(count, kSlots);
  }

  // The time of the first event that drain() would give.
  std::optional<int64_t> next_time_ns() const {
    if (ring_->head.load(std::memory_order_acquire) == tail_) return std::nullopt;
    return ring_->slots[tail_ % kSlots].time_ns;
  }

  // Both as of the last drain().
  uint64_t dropped() const { return dropped_; }
  uint64_t unreadable() const { return unreadable_; }

 private:
  static constexpr uint64_t kMostDropped = uint64_t{1} << 40;  // more is garbage

  static bool well_formed(const Event& event) {
    return event.type > Type::none && event.type < Type::end && event.call < Call::end && event.depth < kMaxDepth;
  }

  bool read_text(const Event& event, uint64_t head) {
    text_.clear();
    if (!event.has_text()) return true;
    const auto size = static_cast<uint64_t>(event.a);
    if (size > kMaxText || slots_for_text(size) > head - tail_) return false;
    while (text_.size() < size) {
      const auto* slot = reinterpret_cast<const char*>(&ring_->slots[tail_++ % kSlots]);
      text_.append(slot, std::min<size_t>(sizeof(Event), size - text_.size()));
    }
    return true;
  }

  Ring* ring_;
  uint64_t tail_ = 0, dropped_ = 0, unreadable_ = 0;
  std::string text_;
};

}  // namespace torchpulse::wire
