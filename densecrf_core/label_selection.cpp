#include "label_selection.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "filter_bank.hpp"

namespace dcrf {
namespace {

// The largest message that a dormant label may miss, judged by its peak. At the beginning a faint
// label may be a haze over the whole image; one iteration later little is left but its peak.
constexpr float kMissedAtFirst = 0.05f, kMissedLater = 0.2f;
// Weak terms clear no haze, so they get no more room than this weight would.
constexpr float kLeastWeight = 7;
// Each attempt's share of that room.
constexpr float kRoom[] = {1, 0.2f, 0};
constexpr int kLastAttempt = 2;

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
  if (!may_skip || weight_ == 0) attempt_ = kLastAttempt;
}

std::vector<int> LabelSelection::choose(const std::vector<int>& labels,
                                        const std::vector<float>& peaks, bool beginning) const {
  const float faint = kRoom[attempt_] * (beginning ? kMissedAtFirst : kMissedLater) /
                      std::max(weight_, kLeastWeight);
  std::vector<int> order = labels;
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return peaks[a] > peaks[b]; });
  const auto needed =
      std::count_if(order.begin(), order.end(), [&](int i) { return peaks[i] >= faint; });
  // Whatever fits in the same row width comes free.
  const size_t count = FilterBank::width_for(std::max(static_cast<int>(needed), 2));
  order.resize(std::min(count, order.size()));
  std::sort(order.begin(), order.end());
  if (getenv("DCRF_TRACE")) fprintf(stderr, "%d:", (int)order.size());
  return order;
}

bool LabelSelection::accept(DormantPower previous, DormantPower now, int remaining) {
  const double mean_limit = remaining > 0 ? kEarlyMeanError : kMeanError;
  if (getenv("DCRF_TRACE")) fprintf(stderr, "[%.0e %.0e] ", weight_ * std::sqrt(previous.peak * now.peak), weight_ * std::sqrt(previous.mean * now.mean));
  const bool close = weight_ * std::sqrt(previous.peak * now.peak) <= kPeakError &&
                     weight_ * std::sqrt(previous.mean * now.mean) <= mean_limit;
  if (close || attempt_ == kLastAttempt) return true;
  ++attempt_;
  return false;
}

}  // namespace dcrf
