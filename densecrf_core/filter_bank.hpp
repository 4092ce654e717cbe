// Splat, blur and slice with nothing skipped: filters the same columns through several lattices.
//
// A tile may slice the old values and then splat new ones while other tiles do the same.
#pragma once

#include <vector>

#include "splat_slice.hpp"

namespace dcrf {

class FilterBank {
 public:
  FilterBank(std::vector<const Lattice*> lattices, int columns, Team& team,
             Direction direction = Direction::kForward);

  size_t bytes() const;

  // Replaces the tile's share of every lattice with `values`, which are in tile order.
  void splat(size_t tile, ConstPlanes values);

  void blur();

  // A tile's blurred rows in one lattice. They last until this worker reads that lattice again.
  Tap read(size_t tile, size_t lattice, int worker);

  // Sets `out` to what such rows give for the whole tile.
  void slice(const Tile& tile, const Tap& tap, Planes out) const;

  // For each corner of the tile's chunk at `first`, adds to `out` the derivative of that result,
  // summed over the columns with the factors `values`, by that corner's sliced weight.
  void differentiate_slice(const Tile& tile, const Tap& tap, int first, ConstPlanes values,
                           Planes out) const;

 private:
  Rows rows_in(const Buffer<float>& storage, size_t lattice, size_t tile) const;
  VertexRows vertices(size_t lattice) const;

  std::vector<const Lattice*> lattices_;
  int columns_;
  Team& team_;
  Direction direction_;
  std::vector<int> same_;  // Column c holds label c.
  // Per lattice: the rows being splatted, and what is being read: vertices, or else the last
  // patches.
  std::vector<Buffer<float>> splatted_, finished_;
  std::vector<std::vector<Buffer<float>>> scratch_;  // Per worker: one per lattice, and a spare.
};

// Filters `rows` arrays, in array order.
void filter(const Lattice& lattice, ConstPlanes values, int rows, Direction direction, Planes out,
            Runtime runtime);

}  // namespace dcrf
