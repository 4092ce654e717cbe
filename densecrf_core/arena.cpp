#include "arena.hpp"

#include <algorithm>

namespace dcrf {

constexpr size_t kLine = 16;  // Floats in a cache line.

static char* bytes_at(float* data) { return reinterpret_cast<char*>(data); }

Arena::Lease Arena::take(size_t floats) {
  floats = (floats / kLine + 1) * kLine;
  if (Lease own = take_if_free(floats)) return own;
  // A tile may go to another worker each time, which would leave the free stretches to the last.
  for (Arena& other : all_) {
    if (Lease borrowed = other.take_if_free(floats)) return borrowed;
  }
  std::lock_guard lock(mutex_);
  // Growing by a share keeps the blocks few, and large enough for allocate() to check them.
  // A block's last line is never lent, so stretches of two blocks never join.
  const size_t size = std::max({step_, floats + kLine, held_ / 4}) / kLine * kLine;
  float* data = blocks_.emplace_back(size).data();
  held_ += size;
  free_.add(bytes_at(data + floats), (size - floats - kLine) * sizeof(float));
  return Lease(data, {this, floats});
}

Arena::Lease Arena::take_if_free(size_t floats) {
  std::lock_guard lock(mutex_);
  return Lease(reinterpret_cast<float*>(free_.take(floats * sizeof(float))), {this, floats});
}

void Arena::shed() {
  std::lock_guard lock(mutex_);
  for (const auto& [start, bytes] : free_.by_place()) discard_pages(start, bytes);
}

void Arena::give_back(float* data, size_t floats) noexcept {
  std::lock_guard lock(mutex_);
  free_.add(bytes_at(data), floats * sizeof(float));
}

}  // namespace dcrf
