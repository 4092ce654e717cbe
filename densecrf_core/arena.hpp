// Memory for the many small arrays that tiles take and give back during one inference. Each
// worker has its own, so that they seldom wait for a lock, and reuse what is in their own caches.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "buffer.hpp"
#include "stretches.hpp"

namespace dcrf {

class Arena {
 public:
  struct GiveBack {
    Arena* arena;
    size_t floats;
    void operator()(float* data) const { arena->give_back(data, floats); }
  };
  using Lease = std::unique_ptr<float[], GiveBack>;

  // It grows by at least `step` floats at a time, if none of the `all` arenas has room.
  Arena(size_t step, std::deque<Arena>& all) : step_(step), all_(all) {}

  // Uninitialised, and aligned to a cache line. Any thread may call it.
  Lease take(size_t floats);
  // Hands the pages of what is not lent back to the system.
  void shed();

 private:
  Lease take_if_free(size_t floats);
  void give_back(float* data, size_t floats) noexcept;

  size_t step_, held_ = 0;
  std::deque<Arena>& all_;
  std::mutex mutex_;
  std::vector<Buffer<float>> blocks_;
  Stretches free_;
};

}  // namespace dcrf
