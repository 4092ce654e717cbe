#include "tiling.hpp"

namespace dcrf {
namespace {

// How many tiles each axis needs, if they are as near to cubes as the shape allows.
Shape tile_counts(Shape shape) {
  Shape sides = {1, 1, 1};
  for (int points = 1, before = 0; points != before;) {
    before = points;
    for (int axis : {2, 1, 0}) {
      if (sides[axis] >= shape[axis] || points == kTilePoints) continue;
      sides[axis] *= 2;
      points *= 2;
    }
  }
  Shape counts;
  for (int axis : {0, 1, 2}) counts[axis] = (shape[axis] - 1) / sides[axis] + 1;
  return counts;
}

}  // namespace

Tiling::Tiling(Shape shape, const std::uint8_t* mask)
    : array_size_(size_t{1} * shape[0] * shape[1] * shape[2]) {
  const Shape counts = tile_counts(shape);
  const auto corner = [&](Shape index) {
    for (int axis : {0, 1, 2}) {
      index[axis] = static_cast<int>(std::int64_t{shape[axis]} * index[axis] / counts[axis]);
    }
    return index;
  };
  for (int z = 0; z < counts[0]; ++z) {
    for (int y = 0; y < counts[1]; ++y) {
      for (int x = 0; x < counts[2]; ++x) {
        add_tile(shape, corner({z, y, x}), corner({z + 1, y + 1, x + 1}), mask);
      }
    }
  }
}

void Tiling::add_tile(Shape shape, Shape begin, Shape end, const std::uint8_t* mask) {
  Tile tile{{}, begin[2], end[2] - 1, 0, 0, padded_size_};
  for (int z = begin[0]; z < end[0]; ++z) {
    for (int y = begin[1]; y < end[1]; ++y) {
      const size_t row = (size_t{1} * z * shape[1] + y) * shape[2];
      for (int x = begin[2]; x < end[2];) {
        int stop = mask ? x : end[2];
        while (stop < end[2] && mask[row + stop]) ++stop;
        if (stop > x) tile.runs.push_back({z, y, x, stop - x, row + x});
        tile.size += stop - x;
        x = std::max(stop, x + 1);
      }
    }
  }
  if (tile.size == 0) return;
  tile.padded_size = (tile.size + kChunk - 1) / kChunk * kChunk;
  size_ += tile.size;
  padded_size_ += tile.padded_size;
  largest_tile_ = std::max(largest_tile_, tile.padded_size);
  tiles_.push_back(std::move(tile));
}

}  // namespace dcrf
