// Mean field on cells of a few points each, and the way back to the points.
//
// A point takes the mean Q of the cells around it, weighted by nearness in place and in colour:
// joint bilateral upsampling (Kopf et al. 2007). That puts an edge back on its pixel, and outvotes
// specks. With cells of one point it only does the latter.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "team.hpp"

namespace dcrf {

// An image and its division into cells. Every pointer is borrowed.
struct CellImage {
  std::array<int, 3> shape, steps;  // z, y, x. The last cell along an axis may be smaller.

  const void* channels = nullptr;  // uint8, or else float.
  bool channels_are_bytes = false;
  std::ptrdiff_t channel_stride = 0, point_stride = 0;  // In elements.
  const std::uint8_t* mask = nullptr;                   // Null if every point takes part.

  const float* matrix = nullptr;  // [feature][channel]: makes a point's features.
  int channel_count = 0, feature_count = 0;
};

// Writes each cell's mean features, [feature][cell], and whether any of its points takes part.
void pool_cells(const CellImage& image, float* features, std::uint8_t* occupied, Runtime runtime);

struct SpreadRequest {
  const float* features = nullptr;  // As `pool_cells` gave them.
  const std::uint8_t* occupied = nullptr;
  const float* tolerances = nullptr;  // Per feature: the difference that halves a cell's weight.
  std::array<float, 3> widths = {};   // Per axis, in cells. Zero keeps to a point's own cell.

  int labels = 0;
  const std::uint16_t* best = nullptr;  // Per cell. Only `point_labels` needs it.
  const float* marginals = nullptr;     // [label][cell]. Without them, cells vote for `best`
  const float* confidence = nullptr;    // with this strength.

  // One of these is written, at the points that take part.
  std::uint16_t* point_labels = nullptr;
  float* point_marginals = nullptr;
};

void spread_cells(const CellImage& image, const SpreadRequest& request, Runtime runtime);

}  // namespace dcrf
