// Finds each point's simplex in the permutohedral lattice (Adams, Baek and Davis 2010).
// Build without floating-point contraction, so that every CPU finds the same simplex.
#pragma once

#include <cstdint>
#include <vector>

#include "features.hpp"

namespace dcrf {

template <int N>
using Constant = std::integral_constant<int, N>;

// The usual corner counts become constants, so that their loops unroll.
template <class Body>
void with_corners(int corners, Body&& body) {
  switch (corners) {
    case 3:
      return body(Constant<3>());
    case 4:
      return body(Constant<4>());
    case 6:
      return body(Constant<6>());
    default:
      return body(corners);
  }
}

// Numbers the lattice's vertices linearly: one step along axis j adds step(j) to the key,
// wherever it starts. Keys are exact. One word holds a key when the features' bounds allow.
// Otherwise word 0 is a hash, and further words hold the coordinates.
class KeyCode {
 public:
  explicit KeyCode(const Features& features);

  int words() const { return static_cast<int>(origin_.size()); }
  std::uint64_t origin(int word) const { return origin_[word]; }
  std::uint64_t step(int word, int axis) const { return steps_[word * corners_ + axis]; }
  // One-word keys are below this.
  double key_count() const { return key_count_; }

 private:
  void add_word();

  int corners_;
  std::vector<std::uint64_t> origin_, steps_;
  double key_count_ = 1;
};

// The simplices of one chunk of points. With d features, a simplex has k = d + 1 corners.
class Simplices {
 public:
  explicit Simplices(int dimensions);

  void locate(ConstPlanes features);

  // These write [point][corner].
  void write_weights(float* weights);
  void write_keys(const KeyCode& code, int word, std::uint64_t* keys) const;

  // Turns a gradient for the weights (k rows) into one for the features (d rows).
  void pull_back(ConstPlanes weight_gradient, Planes feature_gradient) const;

 private:
  void embed(ConstPlanes features);

  int d_, k_;
  // k rows of kChunk values each.
  Buffer<float> residual_, sorted_;
  Buffer<std::int32_t> nearest_, rank_;
  Buffer<std::int32_t> place_;  // Where each residual goes in sorted_, which is [point][corner].
};

}  // namespace dcrf
