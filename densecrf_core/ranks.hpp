// Order statistics of a few thousand numbers, without the mispredicted branches of a sort.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace dcrf {

// The one of `values` that has `rank` others below it. None may be negative or NaN.
inline float value_at_rank(const float* values, size_t count, size_t rank) {
  constexpr int kShift = 20;  // Such floats are in the order of their bits.
  const auto bin_of = [](float value) {
    std::uint32_t bits;
    std::memcpy(&bits, &value, sizeof(bits));
    return (bits << 1) >> (kShift + 1);
  };
  std::uint32_t counts[1 << (31 - kShift)] = {}, bin = 0;
  for (size_t i = 0; i < count; ++i) ++counts[bin_of(values[i])];
  for (; rank >= counts[bin]; ++bin) rank -= counts[bin];
  std::vector<float> alike(counts[bin] + 1);
  for (size_t i = 0, held = 0; i < count; ++i) {
    alike[held] = values[i];
    held += bin_of(values[i]) == bin;
  }
  std::nth_element(alike.begin(), alike.begin() + rank, alike.end() - 1);
  return alike[rank];
}

// The mean without the lowest and the highest fifth. Unlike a median, it never jumps.
inline double usual_value(const std::vector<float>& values) {
  const size_t count = values.size();
  if (count == 0) return 0;
  const float low = value_at_rank(values.data(), count, count / 5);
  const float high = value_at_rank(values.data(), count, count - 1 - count / 5);
  double sum = 0;
  for (float value : values) sum += std::clamp(value, low, high);
  return (sum / count - 0.2 * (double{low} + high)) / 0.6;
}

}  // namespace dcrf
