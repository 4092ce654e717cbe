// The permutohedral lattice of one kernel, laid out for filtering.
//
// Values live in "rows". Each tile has its own row for every vertex that it touches, so tiles
// splat and slice at once, with no locks and with 16-bit indices. A vertex's first row is its
// owner, and the others are ghosts. The blur adds ghosts to their owner in a fixed order, works on
// owners, and copies them back.
#pragma once

#include <cstdint>
#include <vector>

#include "features.hpp"
#include "team.hpp"

namespace dcrf {

enum class Normalization { kNone, kBefore, kAfter, kSymmetric };

// A list whose parts touch different rows, so that they can run at once.
template <class T>
struct PartedList {
  Buffer<T> items;
  std::vector<size_t> cuts;  // Part i is items[cuts[i] .. cuts[i + 1]).

  size_t parts() const { return cuts.size() - 1; }
};

struct Ghost {
  std::uint32_t owner, row;
};

// The owners along one axis, line after line. Vertices with no neighbour are left out.
// An item is a row, with kLinked set if the item before it is its neighbour.
using Lines = PartedList<std::uint32_t>;
constexpr std::uint32_t kLinked = std::uint32_t{1} << 31;

struct Lattice {
  // `tiling` and the features' channels must outlive the lattice.
  Lattice(const Tiling& tiling, Features features, Normalization normalization, Runtime runtime);

  const Tiling& tiling;
  Features features;
  Normalization normalization;
  int corners;
  float blur_correction;  // 1 / (1 + 2^-d)

  // [point][corner], in tile order.
  Buffer<float> weights;
  Buffer<std::uint16_t> corner_rows;  // Counted from the chunk's base row.
  Buffer<std::uint32_t> base_rows;    // Per chunk.
  std::vector<size_t> tile_rows;      // Tile t has rows tile_rows[t] .. tile_rows[t + 1].

  PartedList<Ghost> ghosts;
  std::vector<Lines> lines;  // Per axis.

  // Per point: 1 / n, if only one side is normalized. The symmetric 1 / sqrt(n) is in the weights.
  Buffer<float> scale;
  // About the most that the filter can return for values of one.
  float gain = 1;

  size_t rows() const { return tile_rows.back(); }
  size_t vertices() const { return rows() - ghosts.items.size(); }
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

// The lattice as plain arrays in array order: see `LatticeArrays` in Python.
void export_lattice(const Lattice& lattice, std::int32_t* vertices, Planes splat_weights,
                    Planes slice_weights, std::int32_t* neighbours);

}  // namespace dcrf
