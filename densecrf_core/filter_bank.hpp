// Splat, blur and slice with nothing skipped: filters the same columns through several lattices.
//
// A tile's rows are its own, so it may slice the old values and then splat new ones over them
// while other tiles do the same.
#pragma once

#include <vector>

#include "splat_slice.hpp"

namespace dcrf {

class FilterBank {
 public:
  FilterBank(std::vector<const Lattice*> lattices, int columns,
             Direction direction = Direction::kForward);

  size_t bytes() const;
  Rows rows(size_t lattice, size_t tile) const;

  // Replaces the tile's share of every lattice with `values`, which are in tile order.
  void splat(size_t tile, ConstPlanes values);

  void blur(Team& team);

  // Sets `out` to one lattice's result for a whole tile.
  void slice_tile(size_t tile, size_t lattice, Planes out) const;

  // For each corner of the tile's chunk at `first`, adds to `out` the derivative of the first
  // lattice's result, summed over the columns with the factors `values`, by that corner's sliced
  // weight.
  void differentiate_slice(size_t tile, int first, ConstPlanes values, Planes out) const;

 private:
  Rows rows_in(const Buffer<float>& storage, size_t lattice, size_t tile) const;

  std::vector<const Lattice*> lattices_;
  int columns_;
  Direction direction_;
  // Per lattice. The spare holds one pack of all vertices, or else a second set of patches.
  std::vector<Buffer<float>> storage_, spares_;
};

// Filters `rows` arrays, in array order.
void filter(const Lattice& lattice, ConstPlanes values, int rows, Direction direction, Planes out,
            Runtime runtime);

}  // namespace dcrf
