// The permutohedral lattice of one kernel, laid out for filtering.
//
// Each tile has its own "row" for every vertex that it touches, so tiles splat and slice at once,
// with no locks and with 16-bit indices. Only the blur crosses tiles, in one of two ways:
//  - In general the tiles' rows are summed into one array of all vertices, in a fixed order.
//  - A narrow Gaussian over an image is a regular mesh that reaches only nearby tiles. There each
//    tile's rows are a "patch" of that mesh, with a margin, which it blurs alone.
#pragma once

#include <cstdint>
#include <vector>

#include "features.hpp"
#include "team.hpp"

namespace dcrf {

enum class Direction { kForward, kTransposed };
enum class Normalization { kNone, kBefore, kAfter, kSymmetric };

// The transposed filter swaps the two sides' normalizations.
inline Normalization splat_side(Direction direction) {
  return direction == Direction::kForward ? Normalization::kBefore : Normalization::kAfter;
}
inline Normalization slice_side(Direction direction) {
  return direction == Direction::kForward ? Normalization::kAfter : Normalization::kBefore;
}

// A list whose parts touch different rows, so that they can run at once.
template <class T>
struct PartedList {
  Buffer<T> items;
  std::vector<size_t> cuts;  // Part i is items[cuts[i] .. cuts[i + 1]).

  size_t parts() const { return cuts.size() - 1; }
};

// The vertices along one axis, line after line. Those with no neighbour are left out.
// An item is a vertex, with kLinked set if the item before it is its neighbour.
using Lines = PartedList<std::uint32_t>;
constexpr std::uint32_t kLinked = std::uint32_t{1} << 31;

// Consecutive rows of a tile, which add to one part of the vertices.
struct Share {
  size_t tile, begin, end;
};

struct Part {
  size_t begin = 0, end = 0;  // Its vertices.
  std::vector<Share> shares;  // In the order of their tiles.
};

struct Patch {
  // Row `from` of another tile is the same vertex as row `to` of this one.
  struct Link {
    std::uint16_t from, to;
  };
  struct Neighbour {
    size_t tile, first_link, links;
  };

  std::array<int, 3> steps;           // From a row to the next along each axis.
  std::vector<Neighbour> neighbours;  // Ascending.
  std::vector<Link> links;
  std::vector<std::uint16_t> missing;  // The rows that are no point's corner.
  std::vector<std::uint8_t> touched;   // Per row: whether it is a corner in this tile.
};

// Vertices are prefetched this many items early, so `row_vertices` has as many to spare.
constexpr size_t kLookAhead = 96;

// With this factor in an index, x86 finds a row of 1, 4 or 8 floats with no further arithmetic.
constexpr int kRowUnit = 4;
constexpr int kRowsPerBase = 0x10000 / kRowUnit;

struct Lattice {
  // `tiling` and the features' channels must outlive the lattice.
  Lattice(const Tiling& tiling, Features features, Normalization normalization, Runtime runtime);

  const Tiling& tiling;
  Features features;
  Normalization normalization;
  int corners;
  float blur_correction;  // 1 / (1 + 2^-d)

  size_t vertices = 0;

  // In tile order, as [group][corner][point].
  Buffer<float> weights;
  Buffer<std::uint16_t> corner_rows;  // Counted from the chunk's base row, times kRowUnit.
  Buffer<std::uint32_t> base_rows;    // Per chunk, counted from the tile's first row.
  std::vector<size_t> tile_rows;      // Tile t has rows tile_rows[t] .. tile_rows[t + 1].

  std::vector<Patch> patches;  // Per tile. If there are none, the next three join the tiles.
  Buffer<std::uint32_t> row_vertices;
  std::vector<Part> parts;
  std::vector<Lines> lines;  // Per axis.

  // Per row. No point slices more than the largest of its corners' values times these.
  Buffer<float> row_gains;
  // Per point: 1 / n, if only one side is normalized. The symmetric 1 / sqrt(n) is in the weights.
  Buffer<float> scale;
  // About the most that the filter can return for values of one.
  float gain = 1;

  size_t rows() const { return tile_rows.back(); }
  size_t rows_of(size_t tile) const { return tile_rows[tile + 1] - tile_rows[tile]; }
  // Where a point's corner 0 is in `weights` and `corner_rows`. The others follow kGroup apart.
  size_t first_corner(size_t point) const {
    return point / kGroup * kGroup * corners + point % kGroup;
  }
  // The row of a point's corner, counted from the tile's first.
  size_t row_of(size_t point, int corner) const {
    return base_rows[point / kChunk] +
           corner_rows[first_corner(point) + corner * kGroup] / kRowUnit;
  }
  // These store the chunk at `point`, from [corner][point].
  void set_weights(size_t point, const float* chunk);
  void set_rows(size_t point, const std::uint16_t* chunk, size_t base_row);
  // The points that values in `box` can reach through the filter, and some more.
  Box reach_of(const Box& box) const;
  // The power of n that divides a point's value before the filter, or after it.
  float power(Normalization side) const {
    return normalization == Normalization::kSymmetric ? 0.5f : normalization == side;
  }
  // What `side` multiplies by that the weights do not hold, from `point` on. Null for ones.
  const float* scale_on(Normalization side, size_t point) const {
    return normalization == side && scale.size() ? &scale[point] : nullptr;
  }
  // All that `side` multiplies by at a point.
  float factor(Normalization side, size_t point) const;
};

}  // namespace dcrf
