// Decides which labels are worth filtering.
//
// Under attractive, diagonal terms a label's only message comes from its own Q, so a label that is
// faint everywhere gets next to none. Such a "dormant" label is not filtered. It keeps its unary in
// the softmax, where all dormant labels are pooled as "the rest". With W the sum of the weights,
// the missing message is at most W times the label's previous peak, so Q is off by at most
// W * peak * rest. That bound is checked after every iteration; the choice is never just trusted.
#pragma once

#include <vector>

#include "term.hpp"

namespace dcrf {

class LabelSelection {
 public:
  // `peaks` are the labels' largest probabilities before any iteration.
  LabelSelection(const std::vector<float>& peaks, const std::vector<Term>& terms, bool skip);

  // The labels to begin with, in ascending order.
  std::vector<int> begin();

  // Of the `live` labels, whose largest Q is now `peaks`, those to go on with.
  std::vector<int> keep(const std::vector<int>& live, const std::vector<float>& peaks) const;

  // Notes that only `kept`, of the `live` labels with these `peaks`, were splatted.
  void retire(const std::vector<int>& live, const std::vector<float>& peaks,
              const std::vector<int>& kept);

  // Whether an iteration, which left this much Q to the rest, was close enough to the full one.
  // After a no, begin() makes a more careful choice, and in the end it skips nothing.
  bool accept(float peak_rest, double mean_rest, bool last);

 private:
  std::vector<float> first_peaks_;
  float weight_ = 0;
  float boldness_;            // The largest message that a dormant label may begin by missing.
  float dormant_peak_ = 0;    // No dormant label's Q was above this, one iteration ago.
};

}  // namespace dcrf
