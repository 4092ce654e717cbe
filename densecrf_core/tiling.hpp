// The points, cut into compact tiles. A tile is the unit of work, of cache use and of lattice
// ownership. The cut depends on the shape alone, so results never depend on the thread count.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "buffer.hpp"

namespace dcrf {

constexpr int kTilePoints = 4096;
constexpr int kChunk = 64;  // Inner loops take this many points at a time.
constexpr int kGroup = 8;   // This many consecutive points sleep and wake together.

constexpr int kMostLabels = 65535;
// Past this many labels one tile can take long, so its chunks check for Ctrl-C.
constexpr int kManyLabels = 256;

using Shape = std::array<int, 3>;  // z, y, x

// The places from `begin` up to `end` along each axis.
struct Box {
  Shape begin, end;

  bool meets(const Box& other) const {
    for (int axis : {0, 1, 2}) {
      if (begin[axis] >= other.end[axis] || other.begin[axis] >= end[axis]) return false;
    }
    return true;
  }
  void include(const Box& other) {
    for (int axis : {0, 1, 2}) {
      begin[axis] = std::min(begin[axis], other.begin[axis]);
      end[axis] = std::max(end[axis], other.end[axis]);
    }
  }
};

// Runs are short, so whole groups are copied inline.
template <class From, class To>
void copy_run(const From* __restrict from, int length, To* __restrict to) {
  const auto copy = [&](int first, int count) {
    for (int i = 0; i < count; ++i) to[first + i] = static_cast<To>(from[first + i]);
  };
  if (length == 8 * kGroup) return copy(0, 8 * kGroup);
  if (length == 4 * kGroup) return copy(0, 4 * kGroup);
  if (length == 2 * kGroup) return copy(0, 2 * kGroup);
  copy(0, length);
}

// Consecutive points of one array row.
struct Run {
  int z, y, x, length;
  size_t start;  // The first one's index in the array.
};

// In "tile order" a tile's points are consecutive, and padded to whole chunks with copies of
// its last point.
struct Tile {
  std::vector<Run> runs;
  Box box;
  int size, padded_size;
  size_t offset;  // In tile order.

  template <class T>
  void pad(T* plane) const {
    std::fill(plane + size, plane + padded_size, plane[size - 1]);
  }

  // Calls visit(place in tile order, place in array order).
  template <class Visit>
  void for_each_point(Visit visit) const {
    size_t point = offset;
    for (const Run& run : runs) {
      for (int i = 0; i < run.length; ++i) visit(point++, run.start + i);
    }
  }

  // Array order to tile order.
  template <class T>
  void gather(const T* array, T* plane) const {
    T* to = plane;
    for (const Run& run : runs) {
      copy_run(array + run.start, run.length, to);
      to += run.length;
    }
    pad(plane);
  }
  void gather(ConstPlanes arrays, int rows, Planes planes) const {
    for (int row = 0; row < rows; ++row) gather(arrays[row], planes[row]);
  }

  // Tile order to array order.
  template <class From, class To>
  void scatter(const From* plane, To* array) const {
    for (const Run& run : runs) {
      copy_run(plane, run.length, array + run.start);
      plane += run.length;
    }
  }
  void scatter(ConstPlanes planes, int rows, Planes arrays) const {
    for (int row = 0; row < rows; ++row) scatter(planes[row], arrays[row]);
  }
};

class Tiling {
 public:
  // Only the points where `mask` is not zero take part; all do if it is null.
  Tiling(Shape shape, const std::uint8_t* mask);

  const std::vector<Tile>& tiles() const { return tiles_; }
  Shape shape() const { return shape_; }
  Shape sides() const { return sides_; }  // Of a whole tile.
  size_t array_size() const { return array_size_; }
  size_t size() const { return size_; }  // The points that take part.
  size_t padded_size() const { return padded_size_; }
  int largest_tile() const { return largest_tile_; }  // Padded.

  // The whole tiles that come within `reach` points of `box` along each axis.
  Box around(Box box, const std::array<double, 3>& reach) const;
  // The tiles that may have points in `box`, in ascending order.
  std::vector<size_t> tiles_in(const Box& box) const;

 private:
  void add_tile(Box box, const std::uint8_t* mask);

  Shape shape_, sides_, counts_;
  std::vector<Tile> tiles_;
  std::vector<int> numbers_;  // Each place's tile, or -1 where the mask leaves none.
  size_t array_size_, size_ = 0, padded_size_ = 0;
  int largest_tile_ = 0;
};

}  // namespace dcrf
