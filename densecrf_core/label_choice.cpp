#include "label_choice.hpp"

#include <cmath>

namespace dcrf {
namespace {

// The budgets: for the error in resting labels' own Q, and for what they cause in the Q of others,
// each at the worst point and on average. The bounds on the means can be reached, by a haze over
// points that are all in doubt. Those on the peaks add up many worst cases, so they were measured.
constexpr float kOwnPeak = 1.5e-2f, kOwnMean = 1.8e-5f;
constexpr float kOthersPeak = 0.7f, kOthersMean = 2.5e-5f;
constexpr float kRoomToSpare = 0.6f;
// A label this likely can amplify any message, however faint, as it does where a front crosses
// unknown points.
constexpr float kContender = 0.04f;
constexpr float kLargestMessage = 80;  // Beyond this its exponential may overflow.

}  // namespace

Strength::Strength(const std::vector<Term>& terms) {
  for (const Term& term : terms) {
    const auto [least, greatest] = std::minmax_element(term.mu.begin(), term.mu.end());
    total += std::max(-*least, *greatest) * term.lattice->gain;
    repelling += *greatest * term.lattice->gain;
    potts = potts && *least == *greatest;
  }
  attracting = std::max(-repelling, 0.0f);
  repelling = std::max(repelling, 0.0f);
}

LabelChoice::LabelChoice(const Scores& scores, Strength strength, float tolerance)
    : scores_(scores), strength_(strength), tolerance_(tolerance) {
  for (Eigen::ArrayXf* array :
       {&peak_, &peak_excess_, &mean_excess_, &least_, &greatest_, &typical_}) {
    array->resize(scores.labels());
  }
}

void LabelChoice::begin(size_t tile, const Importance* importance) {
  importance_ = importance;
  const TileSurvey& survey = scores_.survey(tile);
  peak_.setConstant(survey.presence.back().peak);
  peak_excess_.setConstant(survey.presence.back().peak_excess);
  mean_excess_.setConstant(survey.presence.back().mean_excess);
  for (size_t i = 0; i < survey.labels.size(); ++i) {
    peak_[survey.labels[i]] = survey.presence[i].peak;
    peak_excess_[survey.labels[i]] = survey.presence[i].peak_excess;
    mean_excess_[survey.labels[i]] = survey.presence[i].mean_excess;
  }
  mean_ = mean_excess_ + survey.mean_floor;
  if (!strength_.potts) peak_excess_ = peak_, mean_excess_ = mean_;
  // The least certain point's best label will get about this message.
  expected_boost_ = std::exp(-0.75f * strength_.attracting * survey.least_best * survey.least_best);
  least_.setZero();
  greatest_.setZero();
  typical_.setZero();
}

bool LabelChoice::listens(Boost boost) {
  if (scores_.labels() == 2) return false;  // The second is always the live one.
  if ((peak_excess_ * boost.largest).minCoeff() <= kContender) return true;
  least_.setConstant(-strength_.total);
  greatest_.setConstant(strength_.total);
  typical_.setConstant(strength_.total);
  return false;
}

void LabelChoice::price(Boost boost) {
  if (scores_.labels() == 2) return;
  // The share by which Q is off. 1 - exp(-x) is at most x, and at most 1.
  missed_ = (greatest_.min(kLargestMessage).exp() - 1).max((-least_).min(1.0f));
  // A peak that has underflowed may still be lifted.
  const auto own_peak = missed_ * peak_.max(1e-37f) * boost.largest;
  // exp is convex, so a typical message misses at most its share of that.
  const auto share = (typical_ / greatest_.max(-least_).max(1e-30f)).min(1.0f);
  const auto own_mean = missed_ * share * mean_ * boost.mean;
  cost_ = (own_peak * (1 / kOwnPeak)).max(own_mean * (1 / kOwnMean));
  if (importance_) {
    const auto others_peak = (peak_excess_ * boost.largest + own_peak) * importance_->peak;
    const auto others_mean = mean_excess_ * boost.mean * importance_->contest;
    cost_ = cost_.max((others_peak * (1 / kOthersPeak)).max(others_mean * (1 / kOthersMean)) *
                      strength_.total);
  }
  cost_ /= tolerance_;
  for (int label = 0; label < scores_.labels(); ++label) {
    const bool stirred =
        greatest_[label] > least_[label] || peak_excess_[label] > 1e-4f * peak_[label];
    const bool contends = stirred && peak_[label] * boost.largest > kContender;
    if (contends || greatest_[label] > kLargestMessage || !(cost_[label] <= 1)) cost_[label] = 2;
  }
}

template <class Visit>
void LabelChoice::for_each_resting(const std::vector<int>& live, Visit visit) const {
  auto next = live.begin();
  for (int label = 0; label < scores_.labels(); ++label) {
    if (next != live.end() && *next == label) {
      ++next;
    } else {
      visit(label);
    }
  }
}

bool LabelChoice::suffices(const std::vector<int>& live) const {
  if (scores_.labels() == 2) return !live.empty();
  float spent = 0;
  for_each_resting(live, [&](int label) { spent += cost_[label]; });
  return spent <= 1;
}

std::vector<int> LabelChoice::needed() {
  if (scores_.labels() == 2) return {1};
  // Most labels cost next to nothing, and need no sorting.
  const float trifle = kRoomToSpare / 4 / scores_.labels();
  float spent = 0;
  order_.clear();
  for (int label = 0; label < scores_.labels(); ++label) {
    if (cost_[label] <= trifle) {
      spent += cost_[label];
    } else {
      order_.push_back(label);
    }
  }
  std::sort(order_.begin(), order_.end(),
            [&](int a, int b) { return std::pair(cost_[a], a) < std::pair(cost_[b], b); });
  auto first = order_.begin();
  while (first != order_.end() && (spent += cost_[*first]) <= kRoomToSpare) ++first;
  std::sort(first, order_.end());
  return {first, order_.end()};
}

Presence LabelChoice::resting(const std::vector<int>& live) const {
  Presence all;
  for_each_resting(live, [&](int label) {
    all.peak = std::max(all.peak, peak_[label]);
    all.peak_excess += peak_excess_[label];
  });
  return all;
}

}  // namespace dcrf
