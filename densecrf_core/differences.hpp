// How an image's channels usually differ between nearby places, from which they are balanced.
#pragma once

#include <vector>

#include "cells.hpp"

namespace dcrf {

// Flat ground, such as a scan's background, says nothing about the noise and is left out.
struct Differences {
  std::vector<float> of_cells, of_points;  // [pair][channel]: a few cells apart, and one point.
  size_t tried = 0;                        // The pairs, flat ones included.
  // The pairs whose values change at every step. The clean edges of a drawing change them once.
  size_t noisy = 0;
};

// Takes a pair somewhere near each of `points`, along each axis for which `axes` is not zero.
Differences sample_differences(const CellImage& image, Shape axes, const size_t* points,
                               size_t count);

}  // namespace dcrf
