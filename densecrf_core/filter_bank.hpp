// Splat, blur and slice: filters the same columns of values through several lattices.
//
// A tile's rows are its own, so it may slice the old values and then splat new ones over them
// while other tiles do the same. One array per lattice serves a whole inference.
#pragma once

#include <vector>

#include "lattice.hpp"

namespace dcrf {

enum class Direction { kForward, kTransposed };

// One lattice of a bank, and a factor for each of its columns.
struct Tap {
  int lattice;
  std::vector<float> gains;
};

class FilterBank {
 public:
  FilterBank(std::vector<const Lattice*> lattices, int columns,
             Direction direction = Direction::kForward);

  // The floats that a row takes. Two counts of columns with the same width cost the same.
  static int width_for(int columns);

  size_t bytes() const;

  // Replaces the tile's share of every lattice with `values`, which are in tile order.
  void splat(size_t tile, ConstPlanes values);

  // From now on splat() takes only this many columns. slice() gives the old ones until the blur.
  void narrow(int columns) { splat_columns_ = columns; }

  void blur(Team& team);

  // Adds the taps' results to `out`, for the chunk that starts at `point` in tile order.
  void slice(size_t point, const std::vector<Tap>& taps, Planes out) const;

  // Sets `out` to one lattice's result for a whole tile.
  void slice_tile(size_t tile, int lattice, Planes out) const;

  // For each corner of the chunk at `point`, adds to `out` the derivative of the first lattice's
  // result, summed over the columns with the factors `values`, by that corner's sliced weight.
  void differentiate_slice(size_t point, ConstPlanes values, Planes out) const;

 private:
  // Up to 16 columns, stored side by side in each row of each lattice.
  struct Pack {
    int first, columns, width;
    std::vector<Buffer<float>> rows;  // Per lattice.
  };

  void finish_narrowing();

  std::vector<const Lattice*> lattices_;
  int columns_, splat_columns_;
  bool frugal_;  // There are more rows than points.
  Normalization splat_side_, slice_side_;
  std::vector<Pack> packs_;
};

// Filters `rows` arrays, in array order.
void filter(const Lattice& lattice, ConstPlanes values, int rows, Direction direction, Planes out,
            Runtime runtime);

}  // namespace dcrf
