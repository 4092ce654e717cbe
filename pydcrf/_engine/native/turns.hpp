// Threads that make short calls take turns at the GIL without falling asleep. Waking one takes
// longer than such a call, so two threads would otherwise be no faster than one.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace dcrf {

using TurnClock = std::chrono::steady_clock;
// When the thread that last left the core should be back. It holds the GIL meanwhile.
inline std::atomic<TurnClock::time_point> turn_ends{};

// Both are called without the GIL.
inline void end_turn() { turn_ends = TurnClock::time_point(); }

inline void await_turn() {
  constexpr auto kTurn = std::chrono::microseconds(400);
  for (const auto start = TurnClock::now();; std::this_thread::yield()) {
    auto ends = turn_ends.load();
    const auto now = TurnClock::now();
    if (now - start > kTurn) return;
    if (now >= ends && turn_ends.compare_exchange_strong(ends, now + kTurn)) return;
  }
}

}  // namespace dcrf
