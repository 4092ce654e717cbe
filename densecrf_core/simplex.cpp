#include "simplex.hpp"

#include <cmath>
#include <random>

#include "simd.hpp"

namespace dcrf {
namespace {

// The factor on feature j = 1..d that gives the blur a standard deviation of one.
float embedding_scale(int j, int k) {
  return static_cast<float>(k * std::sqrt(2.0 / 3.0) / std::sqrt(j * (j + 1.0)));
}

// The range of (e_i - e_d) / k, which is coordinate i in the lattice's own basis.
std::pair<double, double> coordinate_range(const Features& features, int i) {
  const int d = features.count(), k = d + 1;
  double low = 0, high = 0;
  for (int j = 1; j <= d; ++j) {
    const int times = (j > i) - (j == i ? i : 0) + (j == d ? d : 0);
    const double factor = times * double{embedding_scale(j, k)} / k;
    const auto [least, greatest] = features.bounds[j - 1];
    low += std::min(factor * least, factor * greatest);
    high += std::max(factor * least, factor * greatest);
  }
  // Room for a simplex's corners, for their neighbours, and for float rounding.
  const double margin = 4 + 1e-6 * k * std::max(-low, high);
  return {std::floor(low - margin), std::ceil(high + margin)};
}

}  // namespace

KeyCode::KeyCode(const Features& features) : corners_(features.count() + 1) {
  const int d = features.count();
  add_word();
  std::uint64_t stride = 1;
  for (int i = 0; i < d; ++i) {
    const auto [low, high] = coordinate_range(features, i);
    const double span = high - low + 1;
    if (key_count_ * span > 0x1p63) {
      add_word();
      key_count_ = 1;
      stride = 1;
    }
    steps_[(words() - 1) * corners_ + i] = stride;
    origin_.back() -= stride * static_cast<std::int64_t>(low);
    stride *= static_cast<std::uint64_t>(span);
    key_count_ *= span;
  }
  if (words() > 1) {
    std::mt19937_64 random;
    origin_.insert(origin_.begin(), 0);
    steps_.insert(steps_.begin(), corners_, 0);
    std::generate_n(steps_.begin(), d, random);
    key_count_ = HUGE_VAL;
  }
  // The steps along all k axes add up to nothing.
  for (auto word = steps_.begin(); word != steps_.end(); word += corners_) {
    for (int i = 0; i < d; ++i) word[d] -= word[i];
  }
}

void KeyCode::add_word() {
  origin_.push_back(0);
  steps_.resize(steps_.size() + corners_);
}

Simplices::Simplices(int dimensions)
    : d_(dimensions),
      k_(dimensions + 1),
      residual_(k_ * kChunk),
      sorted_(k_ * kChunk),
      nearest_(k_ * kChunk),
      rank_(k_ * kChunk),
      place_(k_ * kChunk) {
  std::fill(sorted_.begin(), sorted_.end(), 0.0f);
}

// Leaves the embedded points in residual_.
void Simplices::embed(ConstPlanes features) {
  float sum[kChunk] = {};
  for (int j = d_; j >= 1; --j) {
    const float scale = embedding_scale(j, k_), times = static_cast<float>(j);
    const float* __restrict feature = features[j - 1];
    float* __restrict embedded = &residual_[j * kChunk];
    for (int p = 0; p < kChunk; ++p) {
      const float g = feature[p] * scale;
      embedded[p] = sum[p] - times * g;
      sum[p] += g;
    }
  }
  std::copy_n(sum, kChunk, residual_.data());
}

void Simplices::locate(ConstPlanes features) {
  using Chunk = Eigen::Array<float, kChunk, 1>;
  embed(features);
  const int k = k_;
  const float side = static_cast<float>(k);
  std::int32_t excess[kChunk] = {};
  for (int i = 0; i < k; ++i) {
    Eigen::Map<Chunk> residual(&residual_[i * kChunk]);
    const Chunk nearest = (residual / side).rint();
    residual -= side * nearest;
    std::int32_t* __restrict whole = &nearest_[i * kChunk];
    for (int p = 0; p < kChunk; ++p) excess[p] += whole[p] = static_cast<std::int32_t>(nearest[p]);
  }
  for (int i = 0; i < k; ++i) {
    const float* own = &residual_[i * kChunk];
    std::int32_t rank[kChunk];
    std::copy_n(excess, kChunk, rank);
    for (int j = 0; j < k; ++j) {
      const float* other = &residual_[j * kChunk];
      if (j < i) {
        for (int p = 0; p < kChunk; ++p) rank[p] += other[p] >= own[p];
      } else if (j > i) {
        for (int p = 0; p < kChunk; ++p) rank[p] += other[p] > own[p];
      }
    }
    std::copy_n(rank, kChunk, &rank_[i * kChunk]);
  }
  // Rounding may have left the lattice's plane: step back onto it.
  std::int32_t* __restrict rank = rank_.data();
  std::int32_t* __restrict nearest = nearest_.data();
  float* __restrict residual = residual_.data();
  for (int i = 0; i < k * kChunk; ++i) {
    const std::int32_t move = (rank[i] < 0) - (rank[i] >= k);
    nearest[i] += move;
    residual[i] -= static_cast<float>(move * k);
    rank[i] = std::min(std::max(rank[i] + move * k, 0), k - 1);  // It indexes memory: never trust.
  }
  std::int32_t* __restrict place = place_.data();
  for (int i = 0; i < k; ++i) {
    for (int p = 0; p < kChunk; ++p) place[i * kChunk + p] = p * k + k - 1 - rank[i * kChunk + p];
  }
}

void Simplices::write_weights(float* __restrict weights) {
  const int k = k_, count = k * kChunk;
  const float* __restrict residual = residual_.data();
  const std::int32_t* __restrict place = place_.data();
  float* __restrict sorted = sorted_.data();
  for (int i = 0; i < count; i += 8)
    simd::unrolled<8>([&](int n) { sorted[place[i + n]] = residual[i + n]; });
  const float per_side = 1.0f / k;

  // Far from zero, rounding can leave a point just outside its simplex. A negative weight could
  // then make a total weight negative, and its square root NaN.
  for (int i = 1; i < count; ++i)
    weights[i] = std::max(0.0f, (sorted[i] - sorted[i - 1]) * per_side);
  for (int i = 0; i < count; i += k) {
    weights[i] = std::max(0.0f, 1 - (sorted[i + k - 1] - sorted[i]) * per_side);
  }
}

void Simplices::write_keys(const KeyCode& code, int word, std::uint64_t* __restrict keys) const {
  const int k = k_;
  std::uint64_t first[kChunk];
  std::fill_n(first, kChunk, code.origin(word));
  for (int i = 0; i < k; ++i) {
    const std::uint64_t step = code.step(word, i);
    const std::int32_t* __restrict nearest = &nearest_[i * kChunk];
    const std::int32_t* __restrict place = &place_[i * kChunk];
    for (int p = 0; p < kChunk; ++p) first[p] += step * static_cast<std::uint64_t>(nearest[p]);
    for (int p = 0; p < kChunk; p += 8)
      simd::unrolled<8>([&](int n) { keys[place[p + n]] = step; });
  }
  // Each corner is the one before it, one step back along the axis of the next least residual.
  with_corners(k, [&](auto corners) {
    for (int p = 0; p < kChunk; ++p) {
      std::uint64_t key = first[p];
      for (int m = 0; m < corners; ++m) {
        const std::uint64_t step = keys[p * corners + m];
        keys[p * corners + m] = key;
        key -= step;
      }
    }
  });
}

void Simplices::pull_back(ConstPlanes weight_gradient, Planes feature_gradient) const {
  float sum[kChunk] = {};
  for (int i = 0; i <= d_; ++i) {
    const float scale = i > 0 ? embedding_scale(i, k_) : 0;
    for (int p = 0; p < kChunk; ++p) {
      // A residual raises one corner's weight, and lowers the next one's.
      const int m = d_ - rank_[i * kChunk + p];
      const float embedded = (weight_gradient[m][p] - weight_gradient[(m + 1) % k_][p]) / k_;
      if (i > 0) feature_gradient[i - 1][p] = (sum[p] - i * embedded) * scale;
      sum[p] += embedded;
    }
  }
}

}  // namespace dcrf
