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
  AxisSamples(const std::vector<double>& positions, int size)
      : size(size), lower(positions.size()), upper(lower), upper_weight(positions.size()) {
    for (size_t i = 0; i < positions.size(); ++i) {
      const double position = std::min(std::max(0.0, positions[i]), size - 1.0);
      lower[i] = static_cast<int>(position + 1e-7);
      const bool on_sample = position - lower[i] < 1e-7;
      upper[i] = lower[i] + !on_sample;
      upper_weight[i] = on_sample ? 0.5f : static_cast<float>(position - lower[i]);
    }
    is_dense = size >= 8 && std::is_sorted(lower.begin(), lower.end()) &&
               std::is_sorted(upper.begin(), upper.end());
    for (size_t i = 7; i < upper.size(); ++i) is_dense &= upper[i] - lower[i - 7] < 8;
  }

  // Writes the `count` points from `first` on, from a row of samples.
  void widen(const float* source, int first, int count, float* __restrict out) const {
    const int *low = &lower[first], *high = &upper[first];
    const float* weight = &upper_weight[first];
    int i = 0;
#ifdef __AVX2__
    for (; is_dense && i + 8 <= count; i += 8) {
      const int start = std::min(low[i], size - 8);
      const auto pick = [&, samples = _mm256_loadu_ps(source + start)](const int* places) {
        const __m256i at = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(places + i));
        return _mm256_permutevar8x32_ps(samples, _mm256_sub_epi32(at, _mm256_set1_epi32(start)));
      };
      const __m256 share = _mm256_loadu_ps(weight + i);
      const __m256 rest = _mm256_sub_ps(_mm256_set1_ps(1), share);
      _mm256_storeu_ps(
          out + i, _mm256_add_ps(_mm256_mul_ps(rest, pick(low)), _mm256_mul_ps(share, pick(high))));
    }
#endif
    for (; i < count; ++i) out[i] = (1 - weight[i]) * source[low[i]] + weight[i] * source[high[i]];
  }

  int size;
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
