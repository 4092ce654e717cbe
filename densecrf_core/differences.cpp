#include "differences.hpp"

namespace dcrf {
namespace {

constexpr int kCellsApart = 4;

class PairReader {
 public:
  PairReader(const CellImage& image, int axis)
      : image_(image),
        strides_{size_t{1} * image.shape[1] * image.shape[2], size_t{1} * image.shape[2], 1},
        step_(strides_[axis]),
        distance_(std::min(kCellsApart * std::max(image.steps[axis], 2), image.shape[axis] / 3)) {
    for (int a : {0, 1, 2}) {
      // The corner of a cell stands for it, which is enough to lower the noise.
      const int side = std::min(image.steps[a], 2);
      last_[a] = image.shape[a] - side - (a == axis ? distance_ + 1 : 0);
      for (size_t i = corner_.size(); side > 1 && i-- > 0;)
        corner_.push_back(corner_[i] + strides_[a]);
    }
  }

  bool has_room() const {
    return distance_ > 0 && *std::min_element(last_.begin(), last_.end()) >= 0;
  }

  void read(size_t point, Differences& found) const {
    const size_t start = scattered(point), end = start + distance_ * step_;
    if (!takes_part(start) || !takes_part(end)) return;
    ++found.tried;
    if (!differ(start, start + step_) || !differ(end, end + step_)) return;
    found.noisy += start >= step_ && differ(start, start - step_) && differ(end, end - step_);
    const Channels& channels = image_.channels;
    for (int c = 0; c < channels.count; ++c) {
      float sum = 0;
      for (size_t offset : corner_)
        sum += channels.at(c, end + offset) - channels.at(c, start + offset);
      found.of_cells.push_back(sum / static_cast<float>(corner_.size()));
      found.of_points.push_back(channels.at(c, start + step_) - channels.at(c, start));
    }
  }

 private:
  // Depends on `point` alone, so that other samples do not move it.
  size_t scattered(size_t point) const {
    constexpr size_t kPrimes[] = {2593, 7919, 4271}, kRange = 10007;
    size_t moved = 0;
    for (int a : {0, 1, 2}) {
      const auto place = static_cast<std::int64_t>(point / strides_[a] % image_.shape[a]);
      const auto move =
          static_cast<std::int64_t>(point * kPrimes[a] % kRange * 4 * distance_ / kRange);
      moved += std::clamp<std::int64_t>(place + move - 2 * distance_, 0, last_[a]) * strides_[a];
    }
    return moved;
  }

  bool takes_part(size_t start) const {
    const std::uint8_t* mask = image_.mask;
    const auto is_in = [&](size_t offset) { return mask[start + offset] != 0; };
    return !mask || (is_in(step_) && std::all_of(corner_.begin(), corner_.end(), is_in));
  }

  bool differ(size_t one, size_t other) const {
    for (int c = 0; c < image_.channels.count; ++c) {
      if (image_.channels.at(c, one) != image_.channels.at(c, other)) return true;
    }
    return false;
  }

  const CellImage& image_;
  std::array<size_t, 3> strides_;
  size_t step_;
  int distance_;
  Shape last_;  // The last place at which a pair can start.
  std::vector<size_t> corner_ = {0};
};

}  // namespace

Differences sample_differences(const CellImage& image, Shape axes, const size_t* points,
                               size_t count) {
  Differences found;
  for (int axis : {0, 1, 2}) {
    const PairReader reader(image, axis);
    for (size_t i = 0; axes[axis] && reader.has_room() && i < count; ++i)
      reader.read(points[i], found);
  }
  return found;
}

}  // namespace dcrf
