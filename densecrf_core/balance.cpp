#include "balance.hpp"

#include <cmath>

#include "ranks.hpp"
#include "simd.hpp"

namespace dcrf {
namespace {

using Array = Eigen::ArrayXf;

constexpr int kCellsApart = 4;
constexpr float kRounding = 1e-5f;
// Where outlines pass this many usual differences, this much of the rest counts as usual too.
constexpr double kPlainEdge = 9, kOfAnEdge = 0.35;
constexpr double kCrispEdge = 1.5, kBlurredEdge = 3;  // In points.
// A component with less contrast than the first is stretched, but not all the way to it.
constexpr double kStretchPower = 0.8, kLeastPart = 0.2;
constexpr double kMostDifference = 32;  // In levels of 0..255: the most that edges alone may give.

simd::ConstValues view_of(const std::vector<float>& values) {
  return {values.data(), static_cast<Eigen::Index>(values.size())};
}

float at_rank(const Array& sizes, size_t rank) {
  return value_at_rank(sizes.data(), sizes.size(), rank);
}

// Where pairs lie along one axis.
class PairPlaces {
 public:
  PairPlaces(const CellImage& image, int axis)
      : shape_(image.shape),
        strides_{size_t{1} * shape_[1] * shape_[2], size_t{1} * shape_[2], 1},
        distance_(std::min(kCellsApart * std::max(image.steps[axis], 2), shape_[axis] / 3)) {
    step = strides_[axis], length = distance_ * step;
    for (int a : {0, 1, 2}) {
      const int side = std::min(image.steps[a], 2);
      last_[a] = shape_[a] - side - (a == axis ? distance_ + 1 : 0);
      for (size_t i = corner.size(); side > 1 && i-- > 0;)
        corner.push_back(corner[i] + strides_[a]);
    }
  }

  bool has_room() const {
    return distance_ > 0 && *std::min_element(last_.begin(), last_.end()) >= 0;
  }

  // Depends on `point` alone, so that other samples do not move it.
  size_t start_near(size_t point) const {
    constexpr size_t kPrimes[] = {2593, 7919, 4271}, kRange = 10007;
    size_t moved = 0, rest = point;
    for (int a : {2, 1, 0}) {
      if (shape_[a] == 1) continue;
      const auto place = static_cast<std::int64_t>(rest % shape_[a]);
      const auto move =
          static_cast<std::int64_t>(point * kPrimes[a] % kRange * 4 * distance_ / kRange);
      moved += std::clamp<std::int64_t>(place + move - 2 * distance_, 0, last_[a]) * strides_[a];
      rest /= shape_[a];
    }
    return moved;
  }

  bool takes_part(const std::uint8_t* mask, size_t start) const {
    const auto is_in = [&](size_t offset) { return mask[start + offset] != 0; };
    return !mask || (is_in(step) && std::all_of(corner.begin(), corner.end(), is_in));
  }

  size_t step, length;
  std::vector<size_t> corner = {0};  // Stands for its cell, which is enough to lower the noise.

 private:
  Shape shape_, last_;  // That is the last place at which a pair can start.
  std::array<size_t, 3> strides_;
  int distance_;
};

}  // namespace

template <class Pixel>
void Balance::sample_along(const CellImage& image, int axis, const size_t* points, size_t count) {
  const PairPlaces places(image, axis);
  if (!places.has_room()) return;
  const Channels channels = image.channels;
  const size_t step = places.step, length = places.length;
  const auto change = [&](int c, size_t from, size_t to) {
    return *channels.of<Pixel>(c, to) - *channels.of<Pixel>(c, from);
  };
  const auto differ = [&](size_t one, size_t other) {
    int differs = 0;
    for (int c = 0; c < channels.count; ++c) differs |= change(c, one, other) != 0;
    return differs;
  };
  // In passes without branches, so that their reads from all over the image overlap.
  std::vector<size_t> starts(count);
  size_t pairs = 0;
  for (size_t i = 0; i < count; ++i) {
    const size_t start = starts[pairs] = places.start_near(points[i]), end = start + length;
    if (!places.takes_part(image.mask, start) || !places.takes_part(image.mask, end)) continue;
    const int counts = differ(start, start + step) & differ(end, end + step);
    if (start >= step) noisy_ += counts & differ(start, start - step) & differ(end, end - step);
    pairs += counts;
    ++tried_;
  }
  for (int c = 0; c < channels.count; ++c) {
    const size_t held = of_cells_[c].size();
    of_cells_[c].resize(held + pairs), of_points_[c].resize(held + pairs);
    float *far = of_cells_[c].data() + held, *near = of_points_[c].data() + held;
    const float part = 1.0f / static_cast<float>(places.corner.size());
    for (size_t i = 0; i < pairs; ++i) {
      decltype(change(0, 0, 0)) sum = 0;
      for (size_t offset : places.corner)
        sum += change(c, starts[i] + offset, starts[i] + offset + length);
      far[i] = part * static_cast<float>(sum);
      near[i] = static_cast<float>(change(c, starts[i], starts[i] + step));
    }
  }
}

void Balance::sample(const CellImage& image, Shape axes, const size_t* points, size_t count) {
  for (int axis : {0, 1, 2}) {
    if (axes[axis] && image.channels.are_bytes)
      sample_along<std::uint8_t>(image, axis, points, count);
    if (axes[axis] && !image.channels.are_bytes) sample_along<float>(image, axis, points, count);
  }
}

bool Balance::find_covariance(double* covariance) {
  const size_t channels = of_cells_.size(), pairs = of_cells_[0].size();
  if (pairs < std::max(0.02 * tried_, 8.0) || noisy_ <= 0.1 * pairs) return false;
  std::vector<Array> scaled;
  Array squares = Array::Zero(pairs);
  per_contrast_.clear();
  for (const std::vector<float>& differences : of_cells_) {
    const Array sizes = view_of(differences).abs();
    const size_t changed = (sizes > kRounding * sizes.maxCoeff()).count();
    const float contrast = at_rank(sizes, (2 * pairs - changed - 1) / 2);  // The median of those.
    per_contrast_.push_back(contrast > 0 ? 1.0 / contrast : 0);
    squares += scaled.emplace_back(view_of(differences) / (contrast > 0 ? contrast : 1)).square();
  }
  if (squares.maxCoeff() == 0) return false;
  // The strongest edges are held back, or a few of them would decide every component.
  const float most = at_rank(squares, pairs * 19 / 20);
  const Array weights = most > 0 ? Array(most / squares.max(most)) : Array(Array::Ones(pairs));
  for (size_t c = 0; c < channels; ++c) {
    const Eigen::ArrayXd weighted = scaled[c].cast<double>() * weights.cast<double>();
    for (size_t d = 0; d <= c; ++d) {
      covariance[c * channels + d] = covariance[d * channels + c] =
          (weighted * scaled[d].cast<double>()).sum();
    }
  }
  return true;
}

int Balance::find_matrix(const double* variances, const double* axes, double edge_width,
                         float* matrix) const {
  const size_t channels = of_cells_.size(), pairs = of_cells_[0].size();
  const double blur = std::clamp((edge_width - kCrispEdge) / (kBlurredEdge - kCrispEdge), 0.0, 1.0);
  std::vector<Eigen::ArrayXd> mixings;
  std::vector<double> usuals;
  for (size_t k = channels; k-- > 0 && mixings.size() < kMostComponents;) {
    if (!(variances[k] > 1e-6 * variances[channels - 1])) break;
    Eigen::ArrayXd& mixing = mixings.emplace_back(channels);
    for (size_t c = 0; c < channels; ++c) mixing[c] = axes[c * channels + k] * per_contrast_[c];
    if (-mixing.minCoeff() > mixing.maxCoeff()) mixing = -mixing;
    const auto sizes_of = [&](const Differences& differences) {
      Array sum = Array::Zero(pairs);
      for (size_t c = 0; c < channels; ++c)
        sum += static_cast<float>(mixing[c]) * view_of(differences[c]);
      return Array(sum.abs());
    };
    const Array sizes = sizes_of(of_cells_);
    double usual = at_rank(sizes, pairs / 2);
    // Or the colours within a clean, blurred edge would be like neither of its sides.
    if (blur > 0)
      usual +=
          blur * kOfAnEdge * std::max(at_rank(sizes, pairs * 9 / 10) - kPlainEdge * usual, 0.0);
    if (const double most = kMostDifference * mixing.abs().sum(); usual > most) {
      usual = std::min(usual, std::max(most, 2.0 * at_rank(sizes_of(of_points_), pairs / 2)));
    }
    usuals.push_back(usual);
  }
  double first = 1e-3;
  for (double usual : usuals) first = std::max(first, usual);
  for (size_t k = 0; k < mixings.size(); ++k) {
    const double usual = first * std::pow(std::max(usuals[k] / first, kLeastPart), kStretchPower);
    simd::Values(matrix + k * channels, channels) =
        (mixings[k] * (kUsualDifference / usual)).cast<float>();
  }
  return static_cast<int>(mixings.size());
}

}  // namespace dcrf
