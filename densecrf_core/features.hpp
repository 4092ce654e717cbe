// A kernel's features: grid coordinates, x first, then channels, each over its width.
// They are made tile by tile, and never stored.
#pragma once

#include <utility>
#include <vector>

#include "tiling.hpp"

namespace dcrf {

struct Features {
  int axes = 0;
  Shape origin = {};

  const void* channels = nullptr;  // Borrowed. uint8, or else float.
  bool channels_are_bytes = false;
  std::ptrdiff_t channel_stride = 0, point_stride = 0;  // In elements.

  std::vector<float> widths;                      // One per feature.
  std::vector<std::pair<double, double>> bounds;  // No scaled feature lies outside its pair.

  int count() const { return static_cast<int>(widths.size()); }
  void read(const Tile& tile, Planes out) const;
};

}  // namespace dcrf
