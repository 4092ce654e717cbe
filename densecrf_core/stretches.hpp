// The free stretches of some memory. Neighbours are joined, and a request takes the closest fit.
#pragma once

#include <cstddef>
#include <map>
#include <new>
#include <set>
#include <utility>

namespace dcrf {

class Stretches {
 public:
  size_t bytes() const { return bytes_; }
  const std::map<char*, size_t>& by_place() const { return by_place_; }

  // Null if none is long enough.
  char* take(size_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, nullptr});
    if (fit == by_size_.end()) return nullptr;
    char* start = fit->second;
    remove(start, bytes);
    return start;
  }

  void add(char* start, size_t bytes) {
    if (const auto after = by_place_.find(start + bytes); after != by_place_.end()) {
      bytes += after->second;
      unlist(after);
    }
    if (auto before = by_place_.lower_bound(start); before != by_place_.begin()) {
      if (const auto [first, size] = *--before; first + size == start) {
        unlist(before);
        start = first, bytes += size;
      }
    }
    list(start, bytes);
  }

  // The bytes must lie within one stretch.
  void remove(char* start, size_t bytes) {
    const auto around = --by_place_.upper_bound(start);
    const auto [first, size] = *around;
    unlist(around);
    list(first, start - first);
    list(start + bytes, first + size - (start + bytes));
  }

 private:
  void list(char* start, size_t bytes) noexcept try {
    if (bytes == 0) return;
    by_place_.emplace(start, bytes);
    bytes_ += bytes;
    by_size_.emplace(bytes, start);
  } catch (const std::bad_alloc&) {
    // The stretch goes unused.
  }

  void unlist(std::map<char*, size_t>::iterator stretch) {
    bytes_ -= stretch->second;
    by_size_.erase({stretch->second, stretch->first});
    by_place_.erase(stretch);
  }

  std::map<char*, size_t> by_place_;
  std::set<std::pair<size_t, char*>> by_size_;
  size_t bytes_ = 0;
};

}  // namespace dcrf
