// An image in cells of a few points each, on which mean field has less to do.
#pragma once

#include <cstddef>
#include <cstdint>

#include "team.hpp"
#include "tiling.hpp"

namespace dcrf {

// An image's channels, which are borrowed.
struct Channels {
  const void* values = nullptr;  // uint8, or else float.
  bool are_bytes = false;
  int count = 0;
  std::ptrdiff_t channel_stride = 0, point_stride = 0;  // In elements.

  template <class Pixel>
  const Pixel* of(int channel, size_t point) const {
    return static_cast<const Pixel*>(values) + channel * channel_stride +
           static_cast<std::ptrdiff_t>(point) * point_stride;
  }
  float at(int channel, size_t point) const {
    return are_bytes ? *of<std::uint8_t>(channel, point) : *of<float>(channel, point);
  }
};

// The division of an array into cells. The last cell along an axis may be smaller.
struct Cells {
  Cells(Shape points, Shape steps) : points(points), steps(steps) {
    for (int axis : {0, 1, 2}) shape[axis] = (points[axis] - 1) / steps[axis] + 1;
    size = size_t{1} * shape[0] * shape[1] * shape[2];
  }

  size_t index(int z, int y, int x) const { return (size_t{1} * z * shape[1] + y) * shape[2] + x; }

  // Calls line(z, y, first point) for each line of points in a row of cells.
  template <class Line>
  void each_line(int z, int y, const Line& line) const {
    for (int k = z * steps[0]; k < std::min((z + 1) * steps[0], points[0]); ++k) {
      for (int j = y * steps[1]; j < std::min((y + 1) * steps[1], points[1]); ++j) {
        line(k, j, (size_t{1} * k * points[1] + j) * points[2]);
      }
    }
  }

  // For the cells of a row from `first` up to `end`: whether any of their points is in `mask`.
  void find_occupied(const std::uint8_t* mask, Shape first, int end, std::uint8_t* row) const;

  Shape points, steps, shape;
  size_t size;
};

// Every pointer is borrowed.
struct CellImage {
  Shape shape, steps;
  Channels channels;
  const std::uint8_t* mask = nullptr;  // Null if every point takes part.
  const float* matrix = nullptr;       // [feature][channel]: makes a point's features.
  int feature_count = 0;
};

// For each cell, whether any of its points takes part.
void find_occupied(const CellImage& image, std::uint8_t* occupied);

// Writes the mean features, [feature][cell], of the cells that are `wanted` and of some others.
// If that is null, of all cells.
void pool_cells(const CellImage& image, const std::uint8_t* wanted, float* features,
                Runtime runtime);

}  // namespace dcrf
