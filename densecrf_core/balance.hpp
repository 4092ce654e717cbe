// An image's channels as a few components, each measured against its own noise and contrast. Both
// come from how the channels usually differ between nearby places.
#pragma once

#include <vector>

#include "cells.hpp"

namespace dcrf {

// On the balanced scale, nearby points usually differ by this many levels.
constexpr double kUsualDifference = 6;
constexpr int kMostComponents = 4;

class Balance {
 public:
  explicit Balance(int channels) : of_cells_(channels), of_points_(channels) {}

  // Takes a pair somewhere near each of `points`, along each axis for which `axes` is not zero.
  // Flat ground, such as a scan's background, says nothing about the noise and is left out.
  void sample(const CellImage& image, Shape axes, const size_t* points, size_t count);

  // Writes [channel][channel] for the differences, each over its channel's contrast. Returns false
  // instead if the image is a drawing, without noise or texture.
  bool find_covariance(double* covariance);

  // Writes [component][channel], and returns the number of components. `variances` ascend, and
  // `axes` has the covariance's eigenvectors as columns. `edge_width` is in points.
  int find_matrix(const double* variances, const double* axes, double edge_width,
                  float* matrix) const;

 private:
  using Differences = std::vector<std::vector<float>>;  // [channel][pair]
  template <class Pixel>
  void sample_along(const CellImage& image, int axis, const size_t* points, size_t count);

  Differences of_cells_, of_points_;  // A few cells apart, and one point.
  size_t tried_ = 0;                  // The pairs, flat ones included.
  // The pairs whose values change at every step. The clean edges of a drawing change them once.
  size_t noisy_ = 0;
  std::vector<double> per_contrast_;
};

}  // namespace dcrf
