#include "arena.hpp"

#include <algorithm>

namespace dcrf {

constexpr size_t kLine = 16;  // Floats in a cache line.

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
  if (size > floats + kLine) list(data + floats, size - floats - kLine);
  return Lease(data, {this, floats});
}

Arena::Lease Arena::take_if_free(size_t floats) {
  std::lock_guard lock(mutex_);
  const auto fit = by_size_.lower_bound({floats, nullptr});
  if (fit == by_size_.end()) return {};
  const auto [size, data] = *fit;
  unlist(data, size);
  if (size > floats) list(data + floats, size - floats);
  return Lease(data, {this, floats});
}

void Arena::shed() {
  std::lock_guard lock(mutex_);
  for (const auto& [data, floats] : by_place_) discard_pages(data, floats * sizeof(float));
}

void Arena::give_back(float* data, size_t floats) noexcept try {
  std::lock_guard lock(mutex_);
  if (const auto after = by_place_.find(data + floats); after != by_place_.end()) {
    floats += after->second;
    unlist(after->first, after->second);
  }
  if (auto before = by_place_.lower_bound(data); before != by_place_.begin()) {
    if (const auto [start, size] = *--before; start + size == data) {
      unlist(data = start, size);
      floats += size;
    }
  }
  list(data, floats);
} catch (const std::bad_alloc&) {
  // The stretch goes unused until the arena ends.
}

void Arena::list(float* data, size_t floats) {
  by_place_.emplace(data, floats);
  by_size_.emplace(floats, data);
}

void Arena::unlist(float* data, size_t floats) {
  by_place_.erase(data);
  by_size_.erase({floats, data});
}

}  // namespace dcrf
