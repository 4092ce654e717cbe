#include "label_selection.hpp"

#include <algorithm>
#include <numeric>
#include <cstdio>
#include <cstdlib>

#include "filter_bank.hpp"

namespace dcrf {
namespace {

// Below 1 / e, a label cannot grow on its own support: q = peak * exp(W q) has a solution.
constexpr float kFirstBoldness = 0.3f, kSecondBoldness = 0.03f;
// A live label may retire once its message is this share of the boldness.
constexpr float kRetiringShare = 1.0f / 30;

// Limits on the bound, which is far above the true error. Mean field damps what earlier
// iterations got wrong, so they get more room than the last.
constexpr double kPeakError = 2e-3, kMeanError = 1e-5, kEarlyAllowance = 10;

// The indices of the peaks above `threshold`, and of as many more as their row width has room for.
std::vector<int> strongest(const std::vector<float>& peaks, float weight, float threshold) {
  std::vector<int> order(peaks.size());
  std::iota(order.begin(), order.end(), 0);
  const auto needed = std::count_if(peaks.begin(), peaks.end(),
                                    [&](float peak) { return weight * peak >= threshold; });
  const size_t count = FilterBank::width_for(std::max(static_cast<int>(needed), 2));
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return peaks[a] > peaks[b]; });
  order.resize(std::min(count, order.size()));
  std::sort(order.begin(), order.end());
  return order;
}

}  // namespace

LabelSelection::LabelSelection(const std::vector<float>& peaks, const std::vector<Term>& terms,
                               bool skip)
    : first_peaks_(peaks) {
  for (const Term& term : terms) {
    const auto [least, greatest] = std::minmax_element(term.mu.begin(), term.mu.end());
    // A matrix or a repelling term can raise a label that had no support of its own.
    skip = skip && term.is_diagonal(static_cast<int>(peaks.size())) && *greatest <= 0;
    weight_ += std::max(0.0f, -*least) * term.lattice->gain;
  }
  boldness_ = skip && weight_ > 0 ? kFirstBoldness : 0;
}

std::vector<int> LabelSelection::begin() {
  // Weak terms leave the rest as large as it starts, so they get no more room than a weight of 7.
  std::vector<int> live = strongest(first_peaks_, std::max(weight_, 7.0f), boldness_);
  std::vector<int> all(first_peaks_.size());
  std::iota(all.begin(), all.end(), 0);
  dormant_peak_ = 0;
  retire(all, first_peaks_, live);
  return live;
}

void LabelSelection::retire(const std::vector<int>& live, const std::vector<float>& peaks,
                            const std::vector<int>& kept) {
  for (size_t i = 0; i < live.size(); ++i) {
    if (std::binary_search(kept.begin(), kept.end(), live[i])) continue;
    dormant_peak_ = std::max(dormant_peak_, peaks[i]);
  }
}

std::vector<int> LabelSelection::keep(const std::vector<int>& live,
                                      const std::vector<float>& peaks) const {
  std::vector<int> kept = strongest(peaks, std::max(weight_, 7.0f), boldness_ * kRetiringShare);
  for (int& index : kept) index = live[index];
  return kept;
}

bool LabelSelection::accept(float peak_rest, double mean_rest, bool last) {
  const double missed_message = weight_ * dormant_peak_ / (last ? 1 : kEarlyAllowance);
  dormant_peak_ = peak_rest;
  if (getenv("DCRF_TRACE")) fprintf(stderr, "  [b=%.2f m=%.1e peak=%.1e mean=%.1e]\n", boldness_, missed_message, peak_rest, mean_rest);
  if (boldness_ == 0) return true;
  if (missed_message * peak_rest <= kPeakError && missed_message * mean_rest <= kMeanError) {
    return true;
  }
  boldness_ = boldness_ > kSecondBoldness ? kSecondBoldness : 0;
  return false;
}

}  // namespace dcrf
