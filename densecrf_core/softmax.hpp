// The softmax over labels, vectorised across points.
#pragma once

#include <vector>

#include "tiling.hpp"

namespace dcrf {

// The largest value that each row has held.
class Peaks {
 public:
  explicit Peaks(int rows) : lanes_(size_t{1} * rows * kWidest, 0.0f) {}

  float* lanes(int row) { return &lanes_[row * kWidest]; }
  float of(int row) const {
    const auto first = lanes_.begin() + row * kWidest;
    return *std::max_element(first, first + kWidest);
  }

 private:
  static constexpr int kWidest = 16;
  std::vector<float> lanes_;
};

// The largest of every worker's peak, for each row.
std::vector<float> merge(const std::vector<Peaks>& workers, int rows);

// Turns one chunk of `rows` logits into probabilities, in place: exp(logit - shift) / total.
// A total is NaN if a logit is NaN or +infinity, or if all are -infinity.
void softmax(Planes chunk, int rows, float* shift, float* total, Peaks& peaks);

// What more logits come to under that softmax. `count` is whole chunks.
void probabilities(const float* logits, const float* shift, const float* total, int count,
                   float* out);

}  // namespace dcrf
