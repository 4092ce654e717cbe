#include "label_selection.hpp"

#include <algorithm>
#include <cmath>

#include "filter_bank.hpp"

namespace dcrf {
namespace {

// The largest message that a dormant label may miss, judged by its peak.
constexpr float kMissedMessage = 0.2f;
// At the start faint labels may be a haze over the whole image, which the first iteration clears.
// This limits W times their power.
constexpr double kHaze = 6e-5;
// Weak terms clear no haze, so they get no more room than this weight would.
constexpr float kLeastWeight = 7;
// After a failure, the limit that was to blame shrinks by this factor. After several, both go.
constexpr float kCaution = 0.2f;
constexpr int kAttempts = 3;

// Limits on the bound. Mean field damps most of what earlier iterations got wrong.
constexpr double kPeakError = 1e-2, kMeanError = 1e-5, kEarlyMeanError = 2.5e-5;

}  // namespace

LabelSelection::LabelSelection(const std::vector<Term>& terms, int labels, bool may_skip) {
  for (const Term& term : terms) {
    const auto [least, greatest] = std::minmax_element(term.mu.begin(), term.mu.end());
    // A matrix or a repelling term can raise a label that has no support of its own.
    may_skip = may_skip && term.is_diagonal(labels) && *greatest <= 0;
    weight_ -= *least * term.lattice->gain;
  }
  if (!may_skip || weight_ == 0) return;
  attempts_ = kAttempts;
  faint_peak_ = kMissedMessage / std::max(weight_, kLeastWeight);
  faint_power_ = kHaze / std::max(weight_, kLeastWeight);
}

std::vector<int> LabelSelection::choose(const std::vector<int>& labels,
                                        const std::vector<float>& peaks,
                                        const std::vector<double>& powers) const {
  if (attempts_ == 0) return labels;
  std::vector<int> order = labels;
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return peaks[a] > peaks[b]; });
  int needed = static_cast<int>(order.size());
  for (double haze = 0; needed > 2; --needed) {
    const int faintest = order[needed - 1];
    if (!powers.empty()) haze += powers[faintest];
    if (peaks[faintest] >= faint_peak_ || haze >= faint_power_) break;
  }
  // Whatever fits in the same row width comes free.
  const size_t count = FilterBank::width_for(needed);
  order.resize(std::min(count, order.size()));
  std::sort(order.begin(), order.end());
  return order;
}

bool LabelSelection::accept(DormantPower previous, DormantPower now, bool first, bool last) {
  const double peak_error = weight_ * std::sqrt(previous.peak * now.peak);
  const double mean_error = weight_ * std::sqrt(previous.mean * now.mean);
  const bool faint = peak_error <= kPeakError && weight_ * std::sqrt(previous.peak) <= 1;
  const bool close = faint && mean_error <= (last ? kMeanError : kEarlyMeanError);
  if (close || attempts_ == 0) return true;
  --attempts_;
  faint_power_ *= kCaution;
  if (!first || !faint) faint_peak_ *= kCaution;
  return false;
}

}  // namespace dcrf
