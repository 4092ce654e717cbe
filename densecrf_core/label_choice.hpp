// Decides which labels a tile computes. The others "rest": they are neither sliced nor splatted.
//
// A resting label's Q is its starting Q times the point's boost, the factor by which the softmax's
// denominator has shrunk. That is wrong in two ways, and both can be bounded before the label is
// computed. Its own Q misses a factor exp(message). And its neighbours miss its excess, which
// matters in proportion to the weights and to how likely the label is anywhere. A tile lets labels
// rest, cheapest first, while those errors add up to less than a budget.
#pragma once

#include <vector>

#include "scores.hpp"
#include "simd.hpp"
#include "term.hpp"

namespace dcrf {

// What the bounds need to know of the terms.
struct Strength {
  Strength(const std::vector<Term>& terms);

  float total = 0;       // The most that all messages to a label can come to, by their size.
  float repelling = 0;   // By how much the terms that repel outweigh those that attract.
  float attracting = 0;  // The reverse.
  bool potts = true;     // Each term treats all labels alike.
};

// Per label, over all points in the next iteration: about its largest Q, and its mean Q (1 - Q).
struct Importance {
  Eigen::ArrayXf peak, contest;
};

// Over a tile's points.
struct Boost {
  float largest, mean;
};

// One worker's means to weigh the labels of the tile at hand.
class LabelChoice {
 public:
  LabelChoice(const Scores& scores, Strength strength, float tolerance);

  // Turns to a tile, whose labels have no messages yet. `importance` is null when nothing more will
  // be splatted.
  void begin(size_t tile, const Importance* importance);
  // Whether the choice can depend on the messages at this boost. If not, it assumes the worst.
  bool listens(Boost boost);
  // Adds a message: `gain` times values like these.
  void hear(int label, float gain, float low, float high, float mean) {
    least_[label] += std::min(gain * low, gain * high);
    greatest_[label] += std::max(gain * low, gain * high);
    typical_[label] += std::abs(gain * mean);
  }
  // A guess at the boost in the first iteration.
  Boost expected_boost() const { return {expected_boost_, expected_boost_ * expected_boost_}; }
  // Finds what each label's rest would cost.
  void price(Boost boost);

  // Whether the labels that are not in `live` may rest. Lists of labels are ascending.
  bool suffices(const std::vector<int>& live) const;
  // A short list that suffices with room to spare, so that labels do not come and go.
  std::vector<int> needed();

  // The largest starting Q among the labels that are not in `live`, and their total excess.
  Presence resting(const std::vector<int>& live) const;

 private:
  template <class Visit>
  void for_each_resting(const std::vector<int>& live, Visit visit) const;

  const Scores& scores_;
  Strength strength_;
  float tolerance_, expected_boost_ = 1;
  const Importance* importance_ = nullptr;
  // Per label.
  Eigen::ArrayXf peak_, mean_, peak_excess_, mean_excess_, least_, greatest_, typical_, missed_,
      cost_;
  std::vector<int> order_;
};

}  // namespace dcrf
