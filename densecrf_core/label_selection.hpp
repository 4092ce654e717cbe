// Decides which labels are worth filtering.
//
// Under attractive, diagonal terms a label's only message comes from its own Q, so a label that is
// faint everywhere gets next to none, and may lie "dormant". With W the sum of the weights, its Q
// is then off by about W * Q * filter(the previous Q). The filter does not amplify, so by
// Cauchy-Schwarz all dormant labels together are off by at most W * sqrt(power * previous power).
// That bound is checked after every iteration: the choice is never just trusted.
#pragma once

#include <vector>

#include "dormant_pool.hpp"
#include "term.hpp"

namespace dcrf {

class LabelSelection {
 public:
  LabelSelection(const std::vector<Term>& terms, int labels, bool may_skip);

  // Those of `labels` to begin with, or else to go on with. peaks[label] is its largest Q.
  std::vector<int> choose(const std::vector<int>& labels, const std::vector<float>& peaks,
                          bool beginning) const;

  // Whether an iteration with `remaining` more to come was close enough to the full one. After a
  // no the inference must start again; each choice is more careful, and the last skips nothing.
  bool accept(DormantPower previous, DormantPower now, int remaining);

 private:
  float weight_ = 0;
  int attempt_ = 0;
};

}  // namespace dcrf
