// A kernel's features: grid coordinates, x first, then channels, each over its width.
// They are made tile by tile, and never stored.
#pragma once

#include <stdexcept>
#include <utility>
#include <vector>

#include "team.hpp"
#include "tiling.hpp"

namespace dcrf {

// Beyond this many widths from zero a float32 is resolved to less than an eighth of a width.
constexpr int kFarthestWidths = 1 << 20;

struct BadFeature : std::range_error {
  using std::range_error::range_error;
};

struct Features {
  int axes = 0;
  Shape origin = {};

  const void* channels = nullptr;  // Borrowed. uint8, or else float.
  bool channels_are_bytes = false;
  std::ptrdiff_t channel_stride = 0, point_stride = 0;  // In elements.

  std::vector<float> widths;                      // One per feature.
  std::vector<std::pair<double, double>> bounds;  // No scaled feature lies outside its pair.

  int count() const { return static_cast<int>(widths.size()); }
  // Throws BadFeature if float32 cannot resolve one of them, or if it is not finite.
  void find_bounds(const Tiling& tiling, Team& team);
  void read(const Tile& tile, Planes out) const;
};

}  // namespace dcrf
