// The labels that are not being filtered. They get no messages, so at each point their shares of
// one another never change, and one pooled logit stands for them all in the softmax.
#pragma once

#include "scores.hpp"

namespace dcrf {

// The sum over the dormant labels of Q squared: its mean and its peak over the points.
struct DormantPower {
  double mean = 0;
  float peak = 0;
};

class DormantPool {
 public:
  DormantPool(const Scores& scores, int workers);

  // Adds `labels` to a tile's pool, which is empty if `fresh`.
  void add(size_t tile, const std::vector<int>& labels, bool fresh, int worker);

  const float* logits(const Tile& tile) const { return &logits_[tile.offset]; }

  // Notes a tile's power, under a softmax with this shift and total.
  void measure(size_t tile, const float* shift, const float* total);
  DormantPower power() const;

 private:
  const Scores& scores_;
  Buffer<float> logits_;
  Buffer<float> concentration_;  // The sum of the labels' squared shares of the pool.
  WorkerPlanes scratch_;
  std::vector<DormantPower> tile_power_;
};

}  // namespace dcrf
