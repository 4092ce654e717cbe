// The unary term: a source of logits, and what one pass over its softmax has shown.
#pragma once

#include <atomic>
#include <stdexcept>

#include "score_sources.hpp"
#include "team.hpp"

namespace dcrf {

struct BadScores : std::domain_error {
  BadScores() : std::domain_error("the scores have no softmax at some point") {}
};

class Scores {
 public:
  // With `copy` it keeps the logits and lets go of the source. `tiling` must outlive it.
  Scores(const Tiling& tiling, int labels, std::unique_ptr<ScoreSource> source, bool copy,
         Runtime runtime);

  const Tiling& tiling() const { return tiling_; }
  int labels() const { return static_cast<int>(peaks_.size()); }

  // Writes the logits in tile order, padded.
  void read(const Tile& tile, int label, float* plane) const;

  // Each label's largest probability.
  const std::vector<float>& peaks() const { return peaks_; }
  // The mean of each label's squared probability.
  const std::vector<double>& powers() const { return powers_; }
  // Whether some point's best logit is so far from zero that adding a small number to it is lost.
  bool huge() const { return huge_; }

 private:
  float* copy_of(const Tile& tile, int label) const {
    return &copy_[tile.offset * labels() + size_t{1} * label * tile.padded_size];
  }

  const Tiling& tiling_;
  std::unique_ptr<ScoreSource> source_;
  std::vector<float> peaks_;
  std::vector<double> powers_;
  std::atomic<bool> huge_{false};
  Buffer<float> copy_;
};

}  // namespace dcrf
