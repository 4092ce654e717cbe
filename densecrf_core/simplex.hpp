// Finds each point's simplex in the permutohedral lattice (Adams, Baek and Davis 2010).
// Build without floating-point contraction, so that every CPU finds the same simplex.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "features.hpp"

namespace dcrf {

// The usual corner counts become constants, so that their loops unroll.
template <class Body>
void with_corners(int corners, Body&& body) {
  switch (corners) {
    case 3:
      return body(Constant<3>());
    case 4:
      return body(Constant<4>());
    case 5:
      return body(Constant<5>());
    case 6:
      return body(Constant<6>());
    default:
      return body(corners);
  }
}

// The fewest bits that tell `count` things apart, and at least one.
inline int bits_to_hold(double count) {
  return std::max(1, static_cast<int>(std::ceil(std::log2(std::max(count, 1.0)))));
}

constexpr int kWideKeyWords = 3;

// Numbers the lattice's vertices linearly: one step along axis j adds step(j) to the key, wherever
// it starts. Keys are ordered first by the first feature, so that nearby points have nearby keys.
// One word holds all coordinates when the features' bounds allow. Otherwise word 1 holds the first
// few, and words 0 and 2 are random sums of the others, which two vertices share by a chance of
// about 2^-100.
class KeyCode {
 public:
  explicit KeyCode(const Features& features);

  int words() const { return static_cast<int>(origin_.size()); }
  std::uint64_t origin(int word) const { return origin_[word]; }
  std::uint64_t step(int word, int axis) const { return steps_[word * corners_ + axis]; }
  const std::uint64_t* steps(int word) const { return &steps_[word * corners_]; }
  int first_ordered_word() const { return words() > 1; }
  // No key's first ordered word is above this.
  std::uint64_t last_key() const { return last_key_; }

 private:
  int corners_;
  std::vector<std::uint64_t> origin_, steps_;
  std::uint64_t last_key_ = 0;
};

// The simplices of one chunk of points. With d features, a simplex has k = d + 1 corners.
class Simplices {
 public:
  explicit Simplices(int dimensions);

  void locate(ConstPlanes features);

  const float* weights() const { return weights_.data(); }  // [corner][point]

  // Writes origin + the sum of coordinate i times steps[i] for each corner, as [corner][point].
  // Coordinates are in the lattice's own basis, and `steps` must add up to nothing.
  template <class Key>
  void write_keys(Key origin, const Key* steps, Key* keys) const;

  // Turns a gradient for the weights (k rows) into one for the features (d rows).
  void pull_back(ConstPlanes weight_gradient, Planes feature_gradient) const;

 private:
  int d_, k_;
  std::vector<float> scales_;  // Per feature.
  // k rows of kChunk values each.
  Buffer<float> weights_;
  Buffer<std::int32_t> nearest_;  // Corner 0.
  Buffer<std::int32_t> axes_;     // Corner m + 1 is one step back from corner m along axes_[m].
};

}  // namespace dcrf
