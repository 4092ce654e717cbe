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

// Past this many labels one tile can take long, so its chunks check for Ctrl-C.
constexpr int kManyLabels = 256;

using Shape = std::array<int, 3>;  // z, y, x

// Consecutive points of one array row.
struct Run {
  int z, y, x, length;
  size_t start;  // The first one's index in the array.
};

// In "tile order" a tile's points are consecutive, and padded to whole chunks with copies of
// its last point.
struct Tile {
  std::vector<Run> runs;
  int first_x, last_x;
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
    for (const Run& run : runs) to = std::copy_n(array + run.start, run.length, to);
    pad(plane);
  }
  void gather(ConstPlanes arrays, int rows, Planes planes) const {
    for (int row = 0; row < rows; ++row) gather(arrays[row], planes[row]);
  }

  // Tile order to array order.
  template <class From, class To>
  void scatter(const From* plane, To* array) const {
    for (const Run& run : runs) {
      std::transform(plane, plane + run.length, array + run.start,
                     [](From value) { return static_cast<To>(value); });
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
  size_t array_size() const { return array_size_; }
  size_t size() const { return size_; }  // The points that take part.
  size_t padded_size() const { return padded_size_; }
  int largest_tile() const { return largest_tile_; }  // Padded.

 private:
  void add_tile(Shape shape, Shape begin, Shape end, const std::uint8_t* mask);

  std::vector<Tile> tiles_;
  size_t array_size_, size_ = 0, padded_size_ = 0;
  int largest_tile_ = 0;
};

}  // namespace dcrf
