// Whether outlines lie on one edge of the image with a second one a few points away, as those of a
// core in a thin shell do. Contrast alone would take the second edge for the one that they missed.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "simd.hpp"

namespace dcrf {

constexpr int kMostBands = 4;
// Differences below this share of the usual one across an outline count for little.
constexpr float kFaint = 0.1f;

// The colours at the first rungs around one place, from the lower of its labels to the higher.
struct Profile {
  static constexpr int kSide = 6;
  using Colours = Eigen::Array<float, kMostBands, 2 * kSide>;
  static constexpr int column(int side, int rung) { return side ? kSide + rung : kSide - 1 - rung; }

  Colours colours;
  std::pair<int, int> labels;
  float weight;
};

// The mean of the profiles between two labels. Noise and texture cancel in it, so it shows edges
// that no single place shows clearly.
class MeanProfile {
 public:
  void add(const Profile& profile) {
    const Profile::Colours& colours = profile.colours;
    const float weight = profile.weight;
    colours_ += weight * colours;
    for (int rung : {1, 2, kFar}) squares_[rung] += weight * across(colours, rung);
    // A single edge gives no two steps that lie three points apart, wherever it is.
    constexpr int kLast = Profile::column(1, kFar);
    for (int i = 0; i + 3 < kLast; ++i) {
      const auto step = colours.col(i + 1) - colours.col(i);
      step_pairs_ += weight * (step * (colours.col(kLast) - colours.col(i + 3))).sum();
    }
    weight_ += weight, squared_weights_ += weight * weight;
  }

  float weight() const { return weight_; }

  // From 0 to 1. Two equal edges give pairs of a quarter, and one that is blurred about 0.04.
  float nesting() const {
    const float pairs = step_pairs_ / (squares_[kFar] + 1e-6f);
    const float common = std::max(common_step(1), common_step(2));
    return common * ramp(prominence(), 0.2f, 0.4f) * ramp(pairs, 0.05f, 0.12f);
  }

 private:
  static constexpr int kFar = Profile::kSide - 1;

  static float ramp(float value, float from, float to) {
    return std::clamp((value - from) / (to - from), 0.f, 1.f);
  }

  // The squared difference between a rung's two sides.
  static float across(const Profile::Colours& colours, int rung) {
    const int first = Profile::column(0, rung), second = Profile::column(1, rung);
    return (colours.col(first) - colours.col(second)).square().sum();
  }

  float change(int from, int to) const {
    return (colours_.col(to) - colours_.col(from)).matrix().norm() / weight_;
  }

  // The share of the differences across a rung that is one step at all places, and not shading.
  float common_step(int rung) const {
    const auto slope = [&](int side) {
      return change(Profile::column(side, 2), Profile::column(side, 4)) / 2;
    };
    const float shading = (2 * rung + 1) * std::min(slope(0), slope(1));
    const float step = std::max(std::sqrt(across(colours_, rung)) / weight_ - shading, 0.f);
    const float chance = squared_weights_ / (weight_ * weight_);  // A few places agree anyway.
    return std::max(step * step / (squares_[rung] / weight_ + kFaint * kFaint) - chance, 0.f);
  }

  // By what part the slope falls to both sides of a peak within a point of the outline. The foot
  // of a blurred edge has no such peak.
  float prominence() const {
    const auto slope = [&](int at) { return change(Profile::kSide + at - 1, Profile::kSide + at); };
    float best = 0;
    for (int at : {-1, 0, 1}) {
      const auto valley = [&](int way) { return std::min(slope(at + way), slope(at + 2 * way)); };
      best = std::max(best, (slope(at) - std::max(valley(-1), valley(1))) / (slope(at) + kFaint));
    }
    return best;
  }

  Profile::Colours colours_ = Profile::Colours::Zero();
  std::array<float, Profile::kSide> squares_ = {};
  float step_pairs_ = 0, weight_ = 0, squared_weights_ = 0;
};

inline double mean_nesting(const std::vector<std::vector<Profile>>& groups) {
  std::map<std::pair<int, int>, MeanProfile> means;
  for (const std::vector<Profile>& profiles : groups) {
    for (const Profile& profile : profiles) means[profile.labels].add(profile);
  }
  double sum = 0, weight = 0;
  for (const auto& [labels, mean] : means) {
    sum += mean.weight() * mean.nesting(), weight += mean.weight();
  }
  return weight > 0 ? sum / weight : 0;
}

}  // namespace dcrf
