// Each label's share of the points around a cell. Only near an outline is that any work.
#pragma once

#include <array>

#include "cells.hpp"
#include "simd.hpp"

namespace dcrf {

using Radii = std::array<float, 3>;  // In cells, along z, y and x.

constexpr int kFlagCells = std::max(8, simd::kLanes);

// A flag for each group of cells along each row, in several planes.
class GroupFlags {
 public:
  GroupFlags(const Cells& cells, int planes, bool value = false)
      : shape_(cells.shape),
        across_((shape_[2] - 1) / kFlagCells + 1),
        size_(size_t{1} * shape_[0] * shape_[1] * across_),
        flags_(planes * size_, value) {}

  std::uint8_t* row(int plane, int z, int y) { return &flags_[start(plane, z, y)]; }
  const std::uint8_t* row(int plane, int z, int y) const { return &flags_[start(plane, z, y)]; }

  // Sets at least the flags within `radii` of one that is set.
  GroupFlags grown(const Radii& radii) const;
  // One plane, which is set where two or more of these are.
  GroupFlags overlaps() const;

  // Calls visit(begin, end) for the stretches of cells that are flagged in both of two rows.
  template <class Visit>
  void each_span(const std::uint8_t* one, const std::uint8_t* other, const Visit& visit) const {
    for (int group = 0; group < across_; ++group) {
      if (!(one[group] & other[group])) continue;
      const int first = group;
      while (group < across_ && (one[group] & other[group])) ++group;
      visit(first * kFlagCells, group == across_ ? shape_[2] : group * kFlagCells);
    }
  }

 private:
  size_t start(int plane, int z, int y) const {
    return plane * size_ + (size_t{1} * z * shape_[1] + y) * across_;
  }

  Shape shape_;
  int across_;
  size_t size_;
  std::vector<std::uint8_t> flags_;
};

// Smooths `counts` with the weights (1 - (d / radius)^2)^2 along each axis, and divides by their
// sum over the columns. A share is exactly zero where no count lies within the radii. A column's
// counts must be zero except where it is `present`. Only the shares that are `wanted` are written.
void find_shares(const Cells& cells, ConstPlanes counts, int columns, const GroupFlags& present,
                 const GroupFlags& wanted, const Radii& radii, Planes shares, Team& team);

}  // namespace dcrf
