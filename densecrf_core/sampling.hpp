// Reading an array of scores between its samples, as logits.
#pragma once

#include <cmath>

#include "score_sources.hpp"
#include "simd.hpp"

namespace dcrf {

constexpr float kLeastProbability = 1e-5f;

inline simd::Packet as_logits(ScoreKind kind, const simd::Packet& stored) {
  using namespace simd;
  if (kind == ScoreKind::kLogits) return stored;
  if (kind == ScoreKind::kEnergies) return Eigen::internal::pnegate(stored);
  return Eigen::internal::plog(pmin(pmax(stored, all(kLeastProbability)), all(1)));
}

inline void convert_to_logits(ScoreKind kind, float* plane, int count) {
  for (int i = 0; kind != ScoreKind::kLogits && i < count; i += simd::kLanes) {
    const int lanes = std::min(simd::kLanes, count - i);
    simd::store_first(plane + i, as_logits(kind, simd::load_first(plane + i, lanes)), lanes);
  }
}

// Linear interpolation along one axis. Neither weight is ever zero, since a zero weight on an
// impossible label's -infinity would make NaN: a point on a sample takes half of it twice.
struct AxisSamples {
  explicit AxisSamples(const std::vector<double>& positions, int size) {
    for (double position : positions) {
      position = std::min(std::max(0.0, position), size - 1.0);
      const double nearest = std::round(position);
      const bool on_sample = std::abs(position - nearest) < 1e-7;
      lower.push_back(static_cast<int>(on_sample ? nearest : position));
      upper.push_back(lower.back() + !on_sample);
      upper_weight.push_back(on_sample ? 0.5f : static_cast<float>(position - lower.back()));
    }
    is_dense = size >= 8 && std::is_sorted(lower.begin(), lower.end()) &&
               std::is_sorted(upper.begin(), upper.end());
    for (size_t i = 7; i < upper.size(); ++i) is_dense &= upper[i] - lower[i - 7] < 8;
  }

  std::vector<int> lower, upper;
  std::vector<float> upper_weight;
  bool is_dense;  // Any eight points in a row lie among eight samples, which one vector holds.
};

inline void blend(const float* lower, const float* upper, float upper_weight, int count,
                  float* out) {
  using namespace simd;
  const Packet share = all(upper_weight), rest = all(1 - upper_weight);
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    store(out + i, padd(pmul(rest, load(lower + i)), pmul(share, load(upper + i))));
  }
  for (; i < count; ++i) out[i] = (1 - upper_weight) * lower[i] + upper_weight * upper[i];
}

}  // namespace dcrf
