#include "cells.hpp"

#include <optional>

#include "prediction.hpp"

namespace dcrf {
namespace {

// Far from every other colour, but within what a lattice resolves.
constexpr float kFarthestFeature = 1e5f;
constexpr int kSpan = 16;  // This many cells of a row are pooled or passed over together.

template <class Pixel>
class RowPooler {
 public:
  RowPooler(const CellImage& image, const Cells& cells)
      : image_(image),
        cells_(cells),
        // Channels that lie side by side are summed together, which keeps the reads in order.
        together_(image.channels.channel_stride == 1 &&
                          image.channels.point_stride == image.channels.count && !image.mask
                      ? image.channels.count
                      : 1),
        columns_(size_t{1} * cells.shape[2] * image.steps[2] * together_),
        shares_(cells.shape[2]),
        means_(cells.shape[2]) {}

  // `features` start at the first of the cells.
  void pool(Shape first, int length, Planes features) {
    const int count = image_.channels.count, step = image_.steps[2];
    z_ = first[0], y_ = first[1], length_ = length;
    left_ = first[2] * step, width_ = std::min(length * step, image_.shape[2] - left_);
    count_points();
    for (int x = 0; x < length; ++x) shares_[x] = 1 / std::max(shares_[x], 1.0f);
    for (int c = 0; c < count; ++c) {
      if (c % together_ == 0) sum_lines(c);
      sum_columns(c % together_, together_, means_.data());
      for (int f = 0; f < image_.feature_count; ++f) {
        const float factor = image_.matrix[f * count + c];
        const float most = c + 1 < count ? HUGE_VALF : kFarthestFeature;
        float* __restrict row = features[f];
        for (int x = 0; x < length; ++x) {
          const float sum = (c ? row[x] : 0) + factor * (means_[x] * shares_[x]);
          row[x] = std::min(std::max(sum, -most), most);
        }
      }
    }
  }

 private:
  void count_points() {
    float* __restrict sums = cleared(1);
    cells_.each_line(z_, y_, [&, width = width_](int, int, size_t first) {
      const std::uint8_t* mask = image_.mask;
      for (int x = 0; x < width; ++x) sums[x] += !mask || mask[first + left_ + x];
    });
    sum_columns(0, 1, shares_.data());
  }

  void sum_lines(int channel) {
    float* __restrict sums = cleared(together_);
    const std::ptrdiff_t stride = image_.channels.point_stride / together_;
    const std::ptrdiff_t length = std::ptrdiff_t{width_} * together_;
    cells_.each_line(z_, y_, [&](int, int, size_t first) {
      const Pixel* __restrict line = image_.channels.of<Pixel>(channel, first += left_);
      if (const std::uint8_t* mask = image_.mask) {
        for (std::ptrdiff_t x = 0; x < length; ++x)
          sums[x] += mask[first + x] ? line[x * stride] : 0;
      } else if (stride == 1) {
        for (std::ptrdiff_t x = 0; x < length; ++x) sums[x] += line[x];
      } else {
        for (std::ptrdiff_t x = 0; x < length; ++x) sums[x] += line[x * stride];
      }
    });
  }

  void sum_columns(int first, size_t stride, float* __restrict sums) const {
    const size_t length = length_, step = image_.steps[2];
    const float* columns = &columns_[first];
    for (size_t x = 0; x < length; ++x) sums[x] = columns[x * step * stride];
    for (size_t dx = 1; dx < step; ++dx) {
      for (size_t x = 0; x < length; ++x) sums[x] += columns[(x * step + dx) * stride];
    }
  }

  float* cleared(size_t channels) {
    std::fill_n(columns_.begin(), channels * length_ * image_.steps[2], 0.0f);
    return columns_.data();
  }

  const CellImage& image_;
  const Cells& cells_;
  int together_;
  std::vector<float> columns_, shares_, means_;
  int z_ = 0, y_ = 0, length_ = 0;  // In cells.
  int left_ = 0, width_ = 0;        // In points.
};

template <class Pixel>
void pool(const CellImage& image, const std::uint8_t* wanted, float* features, Runtime runtime) {
  const Cells cells(image.shape, image.steps);
  const int across = cells.shape[2];
  Team team(runtime, size_t{1} * image.shape[0] * image.shape[1] * image.shape[2]);
  std::vector<std::optional<RowPooler<Pixel>>> poolers(team.size());
  for_each_row(team, cells.shape, [&](int z, int y, int worker) {
    if (!poolers[worker]) poolers[worker].emplace(image, cells);
    const size_t start = cells.index(z, y, 0);
    const auto is_wanted = [&](int x) {
      return !wanted || std::memchr(wanted + start + x, 1, std::min(kSpan, across - x));
    };
    for (int x = 0; x < across; x += kSpan) {
      const int first = x;
      while (x < across && is_wanted(x)) x += kSpan;
      if (x == first) continue;
      poolers[worker]->pool({z, y, first}, std::min(x, across) - first,
                            {features + start + first, cells.size});
    }
  });
}

}  // namespace

void Cells::find_occupied(const std::uint8_t* mask, Shape first, int end, std::uint8_t* row) const {
  std::fill(row + first[2], row + end, !mask);
  if (!mask) return;
  each_line(first[0], first[1], [&](int, int, size_t start) {
    for (int x = first[2]; x < end; ++x) {
      const int left = x * steps[2], width = std::min(steps[2], points[2] - left);
      for (int i = 0; !row[x] && i < width; ++i) row[x] = mask[start + left + i] != 0;
    }
  });
}

void find_occupied(const CellImage& image, std::uint8_t* occupied) {
  const Cells cells(image.shape, image.steps);
  for (int z = 0; z < cells.shape[0]; ++z) {
    for (int y = 0; y < cells.shape[1]; ++y)
      cells.find_occupied(image.mask, {z, y, 0}, cells.shape[2], occupied + cells.index(z, y, 0));
  }
}

void pool_cells(const CellImage& image, const std::uint8_t* wanted, float* features,
                Runtime runtime) {
  (image.channels.are_bytes ? pool<std::uint8_t> : pool<float>)(image, wanted, features, runtime);
}

}  // namespace dcrf
