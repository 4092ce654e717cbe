// Decides which labels are worth filtering.
//
// Under attractive, diagonal terms a label's only message comes from its own Q, so a label that is
// faint everywhere gets next to none, and may lie "dormant". With W the sum of the weights, its Q
// is then off by W * Q * filter(the previous Q), to first order. A normalized filter's gain is
// about one, so by Cauchy-Schwarz all dormant labels together are off by about W * sqrt(power *
// previous power) at most. That is checked after every iteration: the choice is never just trusted.
#pragma once

#include <vector>

#include "dormant_pool.hpp"
#include "term.hpp"

namespace dcrf {

class LabelSelection {
 public:
  LabelSelection(const std::vector<Term>& terms, int labels, bool may_skip);

  // Those of `labels` to filter, given each label's largest Q. At the start `powers` holds the mean
  // of each label's Q squared, and later it is empty.
  std::vector<int> choose(const std::vector<int>& labels, const std::vector<float>& peaks,
                          const std::vector<double>& powers) const;

  // Whether an iteration was close enough to the full one. After a no the inference must start
  // again; each choice is more careful than the one before, and in the end nothing is skipped.
  bool accept(DormantPower previous, DormantPower now, bool first, bool last);

 private:
  float weight_ = 0;
  double faint_peak_ = 0, faint_power_ = 0;
  int attempts_ = 0;  // Those left that may skip.
};

}  // namespace dcrf
