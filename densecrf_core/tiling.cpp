#include "tiling.hpp"

#include <cmath>
#include <cstring>

namespace dcrf {
namespace {

// As near to a cube as the shape allows.
Shape tile_sides(Shape shape) {
  Shape sides = {1, 1, 1};
  for (int points = 1, before = 0; points != before;) {
    before = points;
    for (int axis : {2, 1, 0}) {
      if (sides[axis] >= shape[axis] || points == kTilePoints) continue;
      sides[axis] *= 2;
      points *= 2;
    }
  }
  return sides;
}

}  // namespace

Tiling::Tiling(Shape shape, const std::uint8_t* mask)
    : shape_(shape),
      sides_(tile_sides(shape)),
      array_size_(size_t{1} * shape[0] * shape[1] * shape[2]) {
  for (int axis : {0, 1, 2}) counts_[axis] = (shape[axis] - 1) / sides_[axis] + 1;
  for (int z = 0; z < counts_[0]; ++z) {
    for (int y = 0; y < counts_[1]; ++y) {
      for (int x = 0; x < counts_[2]; ++x) {
        Box box{{z, y, x}, {}};
        for (int axis : {0, 1, 2}) {
          const int first = box.begin[axis] *= sides_[axis];
          box.end[axis] = first + std::min(sides_[axis], shape[axis] - first);
        }
        add_tile(box, mask);
      }
    }
  }
}

Box Tiling::around(Box box, const std::array<double, 3>& reach) const {
  for (int axis : {0, 1, 2}) {
    const double margin = std::ceil(reach[axis]);
    const double side = sides_[axis];
    const double begin = std::floor((box.begin[axis] - margin) / side) * side;
    const double end = std::ceil((box.end[axis] + margin) / side) * side;
    box.begin[axis] = static_cast<int>(std::max(0.0, begin));
    box.end[axis] = static_cast<int>(std::min<double>(shape_[axis], end));
  }
  return box;
}

std::vector<size_t> Tiling::tiles_in(const Box& box) const {
  const auto first = [&](int axis) { return box.begin[axis] / sides_[axis]; };
  const auto last = [&](int axis) { return (box.end[axis] - 1) / sides_[axis]; };
  std::vector<size_t> found;
  for (int z = first(0); z <= last(0); ++z) {
    for (int y = first(1); y <= last(1); ++y) {
      for (int x = first(2); x <= last(2); ++x) {
        const int number = numbers_[(size_t{1} * z * counts_[1] + y) * counts_[2] + x];
        if (number >= 0) found.push_back(number);
      }
    }
  }
  return found;
}

void Tiling::add_tile(Box box, const std::uint8_t* mask) {
  const Shape begin = box.begin, end = box.end;
  Tile tile{{}, box, 0, 0, padded_size_};
  tile.runs.reserve(size_t{1} * (end[0] - begin[0]) * (end[1] - begin[1]));
  for (int z = begin[0]; z < end[0]; ++z) {
    for (int y = begin[1]; y < end[1]; ++y) {
      const size_t row = (size_t{1} * z * shape_[1] + y) * shape_[2];
      const auto next = [&](int x, bool inside) {
        if (!mask) return inside ? x : end[2];
        constexpr std::uint64_t kEight = 0x0101010101010101;
        for (std::uint64_t bytes; x + 8 <= end[2]; x += 8) {
          std::memcpy(&bytes, mask + row + x, sizeof(bytes));
          if (bytes != kEight * !inside) break;
        }
        while (x < end[2] && (mask[row + x] != 0) != inside) ++x;
        return x;
      };
      for (int x = begin[2], stop; (x = next(x, true)) < end[2]; x = stop) {
        stop = next(x, false);
        tile.runs.push_back({z, y, x, stop - x, row + x});
        tile.size += stop - x;
      }
    }
  }
  numbers_.push_back(tile.size > 0 ? static_cast<int>(tiles_.size()) : -1);
  if (tile.size == 0) return;
  tile.padded_size = (tile.size + kChunk - 1) / kChunk * kChunk;
  size_ += tile.size;
  padded_size_ += tile.padded_size;
  largest_tile_ = std::max(largest_tile_, tile.padded_size);
  tiles_.push_back(std::move(tile));
}

}  // namespace dcrf
