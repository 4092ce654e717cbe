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

// The least value of the lattice coordinate (e_i - e_(i+1)) / k, and how many it can take.
// It depends on features i and i + 1 only.
std::pair<double, double> coordinate_range(const Features& features, int i) {
  const int d = features.count(), k = d + 1;
  double low = 0, high = 0, size = 0;
  for (int j = 1; j <= d; ++j) {
    const double scale = embedding_scale(j, k), factor = (j == i + 1 ? i + 2
                                                          : j == i   ? -i
                                                                     : 0) *
                                                         scale / k;
    const auto [least, greatest] = features.bounds[j - 1];
    low += std::min(factor * least, factor * greatest);
    high += std::max(factor * least, factor * greatest);
    size += (j + 1) * scale * std::max(-least, greatest);
  }
  // Room for a simplex's corners, for their neighbours, and for float rounding.
  const double margin = 2.5 + 1e-6 * size;
  return {std::floor(low - margin), std::ceil(high + margin) - std::floor(low - margin) + 1};
}

using namespace simd;

constexpr int kMostCorners = 256;

template <class Count>
constexpr int kRoomFor = kMostCorners;
template <int N>
constexpr int kRoomFor<Constant<N>> = N;

EIGEN_ALWAYS_INLINE void store_whole(std::int32_t* to, const Packet& value) {
  using Whole = Eigen::internal::unpacket_traits<Packet>::integer_packet;
  Eigen::internal::pstoreu(to, Eigen::internal::pcast<Packet, Whole>(value));
}

// Embeds, locates and weighs one packet of points. Whole numbers are held in floats, exactly.
template <class Count>
DCRF_FLATTEN void locate_packet(Count k, const float* scales, ConstPlanes features, float* weights,
                                std::int32_t* corner, std::int32_t* axes) {
  const auto number = [](int value) { return all(static_cast<float>(value)); };
  const Packet zero = all(0), one = all(1), side = number(k);
  Packet residual[kRoomFor<Count>], nearest[kRoomFor<Count>], rank[kRoomFor<Count>];

  Packet sum = zero, excess = zero;
  repeat(k, [&](int n) {
    const int j = k - 1 - n;
    const Packet g = j > 0 ? pmul(load(features[j - 1]), all(scales[j - 1])) : zero;
    const Packet embedded = psub(sum, pmul(number(j), g));
    sum = padd(sum, g);
    nearest[j] = Eigen::internal::print(pdiv(embedded, side));
    residual[j] = psub(embedded, pmul(side, nearest[j]));
    excess = padd(excess, nearest[j]);
  });
  repeat(k, [&](int i) { rank[i] = padd(excess, number(i)); });
  repeat(k, [&](int i) {
    repeat(k, [&](int j) {
      if (j >= i) return;
      const Packet overtakes = pand(pcmp_lt(residual[j], residual[i]), one);
      rank[i] = psub(rank[i], overtakes);
      rank[j] = padd(rank[j], overtakes);
    });
  });
  // Rounding may have left the lattice's plane: step back onto it.
  repeat(k, [&](int i) {
    const Packet move = psub(pand(pcmp_lt(rank[i], zero), one), pand(pcmp_le(side, rank[i]), one));
    store_whole(corner + i * kChunk, padd(nearest[i], move));
    residual[i] = psub(residual[i], pmul(move, side));
    rank[i] = padd(rank[i], pmul(move, side));
  });

  // Far from zero, rounding can leave a point just outside its simplex. A negative weight could
  // then make a total weight negative, and its square root NaN.
  const Packet per_side = all(1.0f / k);
  Packet least = zero, previous = zero;
  repeat(k, [&](int m) {
    Packet sorted = residual[0], axis = zero;
    repeat(k, [&](int i) {
      if (i == 0) return;
      const Packet is_next = pcmp_eq(rank[i], number(k - 1 - m));
      sorted = pselect(is_next, residual[i], sorted);
      axis = pselect(is_next, number(i), axis);
    });
    store_whole(axes + m * kChunk, axis);
    if (m == 0) least = sorted;
    if (m > 0) store(weights + m * kChunk, pmax(zero, pmul(psub(sorted, previous), per_side)));
    previous = sorted;
  });
  store(weights, pmax(zero, psub(one, pmul(psub(previous, least), per_side))));
}

}  // namespace

KeyCode::KeyCode(const Features& features) : corners_(features.count() + 1) {
  constexpr double kRoom = 0x1p62;
  const int d = features.count();
  std::vector<std::pair<double, double>> ranges;
  for (int i = 0; i < d; ++i) ranges.push_back(coordinate_range(features, i));
  int exact = 0;  // The coordinates that one word holds.
  for (double keys = 1; exact < d && (keys *= ranges[exact].second) <= kRoom;) ++exact;

  origin_.resize(exact < d ? kWideKeyWords : 1);
  steps_.resize(origin_.size() * corners_);
  // The steps along all k axes add up to nothing.
  const auto add = [&](int word, int i, std::uint64_t factor) {
    steps_[word * corners_ + i] += factor;
    steps_[word * corners_ + i + 1] -= factor;
    origin_[word] -= factor * static_cast<std::int64_t>(ranges[i].first);
  };
  std::uint64_t stride = 1;
  for (int i = exact; i-- > 0; stride *= static_cast<std::uint64_t>(ranges[i].second)) {
    add(first_ordered_word(), i, stride);
  }
  last_key_ = stride - 1;

  std::mt19937_64 random;
  for (int i = 0; exact < d && i < d; ++i) {
    add(0, i, random());
    // Small enough that the sum never wraps around, or a step would not keep the keys' order.
    const auto most = static_cast<std::uint64_t>(kRoom / (d - exact) / ranges[i].second);
    if (i >= exact) add(2, i, 1 + random() % most);
  }
}

Simplices::Simplices(int dimensions)
    : d_(dimensions),
      k_(dimensions + 1),
      weights_(k_ * kChunk),
      nearest_(k_ * kChunk),
      axes_(k_ * kChunk) {
  for (int j = 1; j <= d_; ++j) scales_.push_back(embedding_scale(j, k_));
}

void Simplices::locate(ConstPlanes features) {
  with_corners(k_, [&](auto k) {
    for (int p = 0; p < kChunk; p += kLanes) {
      locate_packet(k, scales_.data(), features.from_point(p), &weights_[p], &nearest_[p],
                    &axes_[p]);
    }
  });
}

template <class Key>
void Simplices::write_keys(Key origin, const Key* steps, Key* __restrict keys) const {
  const std::int32_t* __restrict nearest = nearest_.data();
  const std::int32_t* __restrict axes = axes_.data();
  with_corners(k_, [&](auto k) {
    for (int p = 0; p < kChunk; ++p) {
      Key key = origin;
      for (int i = 0; i < k; ++i) key += steps[i] * static_cast<Key>(nearest[i * kChunk + p]);
      keys[p] = key;
    }
    for (int i = 0; i < (k - 1) * kChunk; ++i) keys[i + kChunk] = keys[i] - steps[axes[i]];
  });
}
template void Simplices::write_keys(std::uint32_t, const std::uint32_t*, std::uint32_t*) const;
template void Simplices::write_keys(std::uint64_t, const std::uint64_t*, std::uint64_t*) const;

void Simplices::pull_back(ConstPlanes weight_gradient, Planes feature_gradient) const {
  for (int p = 0; p < kChunk; ++p) {
    float embedded[kMostCorners] = {};
    for (int m = 0; m < k_; ++m) {
      // A residual raises one corner's weight, and lowers the next one's.
      embedded[axes_[m * kChunk + p]] =
          (weight_gradient[m][p] - weight_gradient[(m + 1) % k_][p]) / k_;
    }
    float sum = embedded[0];
    for (int i = 1; i <= d_; ++i) {
      feature_gradient[i - 1][p] = (sum - i * embedded[i]) * scales_[i - 1];
      sum += embedded[i];
    }
  }
}

}  // namespace dcrf
