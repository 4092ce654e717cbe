// The unary term: a source of logits, and what one pass over its softmax has shown.
//
// Under Potts terms, adding one number to all of a point's Q changes no later Q. So only a label's
// "excess" over the point's least Q, its "floor", need be filtered. For hard labels and for clipped
// probabilities that is exactly zero for most labels. Of two labels the first serves as the floor,
// which leaves one column.
#pragma once

#include <atomic>
#include <stdexcept>

#include "score_sources.hpp"
#include "team.hpp"

namespace dcrf {

struct BadScores : std::domain_error {
  BadScores() : std::domain_error("the scores have no softmax at some point") {}
};

// A label's starting Q over one tile.
struct Presence {
  float peak = 0, peak_excess = 0, mean_excess = 0;
  float contest = 0;  // The mean of Q (1 - Q): how much Q follows a change in its logit.
};

struct TileSurvey {
  std::vector<int> labels;         // Ascending. All others are alike.
  std::vector<Presence> presence;  // For each of those, and then for any one of the others.
  float peak_floor = 0, mean_floor = 0;
  float least_best = 0;  // The least Q that a point gives its best label.
};

class Scores {
 public:
  // With `copy` it keeps the logits and lets go of the source. `tiling` must outlive it.
  Scores(const Tiling& tiling, int labels, std::unique_ptr<ScoreSource> source, bool copy,
         Runtime runtime);

  const Tiling& tiling() const { return tiling_; }
  int labels() const { return labels_; }

  // Writes the logits in tile order, padded.
  void read(const Tile& tile, int label, float* plane) const;
  // For skipping: the same, but less each point's greatest if that is huge, since `base` would lose
  // digits that matter. It needs no copy if it keeps its own, or else writes to `room`.
  const float* view(const Tile& tile, int label, float* room) const;
  bool keeps_copy() const { return !source_ && !huge_; }

  // Per point: the floor's logit, and what turns a logit into the starting Q, exp(logit - base).
  const float* floor(const Tile& tile) const { return &per_point_[3 * tile.offset]; }
  const float* base(const Tile& tile) const { return floor(tile) + tile.padded_size; }
  // `q` may be `logits`.
  void starting_q(const Tile& tile, const float* logits, float* q) const;
  // The sum of those Q. It is one, but for the rounding of the base.
  const float* whole(const Tile& tile) const { return base(tile) + tile.padded_size; }
  const TileSurvey& survey(size_t tile) const { return surveys_[tile]; }

 private:
  Planes copy_of(const Tile& tile) const {
    const size_t gaps = (&tile - tiling_.tiles().data()) * plane_stride(0);
    return {&copy_[(tile.offset + gaps) * labels_], plane_stride(tile.padded_size)};
  }
  void make_survey(size_t tile, Buffer<float>& scratch, Team& team, int worker);

  const Tiling& tiling_;
  int labels_;
  std::unique_ptr<ScoreSource> source_;
  std::vector<TileSurvey> surveys_;
  std::vector<Buffer<float>> shifts_;  // Per tile, if it has huge logits.
  std::atomic<bool> huge_{false};
  Buffer<float> copy_;
  Buffer<float> per_point_;
};

}  // namespace dcrf
