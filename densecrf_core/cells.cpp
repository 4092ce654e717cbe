#include "cells.hpp"

#include "prediction.hpp"

namespace dcrf {
namespace {

// Far from every other colour, but within what a lattice resolves.
constexpr float kFarthestFeature = 1e5f;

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

  void pool(int z, int y, Planes features, std::uint8_t* occupied) {
    const int across = cells_.shape[2], count = image_.channels.count;
    count_points(z, y);
    for (int x = 0; x < across; ++x) {
      occupied[x] = shares_[x] > 0;
      shares_[x] = 1 / std::max(shares_[x], 1.0f);
    }
    for (int f = 0; f < image_.feature_count; ++f) std::fill_n(features[f], across, 0.0f);
    for (int c = 0; c < count; ++c) {
      if (c % together_ == 0) sum_lines(z, y, c);
      sum_columns(c % together_, together_, means_.data());
      for (int f = 0; f < image_.feature_count; ++f) {
        const float factor = image_.matrix[f * count + c];
        float* __restrict row = features[f];
        for (int x = 0; factor != 0 && x < across; ++x) row[x] += factor * (means_[x] * shares_[x]);
      }
    }
    for (int f = 0; f < image_.feature_count; ++f) {
      simd::Values row(features[f], across);
      row = row.max(-kFarthestFeature).min(kFarthestFeature);
    }
  }

 private:
  void count_points(int z, int y) {
    float* __restrict sums = cleared();
    cells_.each_line(z, y, [&, width = image_.shape[2]](int, int, size_t first) {
      const std::uint8_t* mask = image_.mask;
      for (int x = 0; x < width; ++x) sums[x] += !mask || mask[first + x];
    });
    sum_columns(0, 1, shares_.data());
  }

  void sum_lines(int z, int y, int channel) {
    float* __restrict sums = cleared();
    const std::ptrdiff_t stride = image_.channels.point_stride / together_;
    const std::ptrdiff_t length = std::ptrdiff_t{image_.shape[2]} * together_;
    cells_.each_line(z, y, [&](int, int, size_t first) {
      const Pixel* __restrict line = image_.channels.of<Pixel>(channel, first);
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
    const int across = cells_.shape[2], step = image_.steps[2];
    const float* columns = &columns_[first];
    for (int x = 0; x < across; ++x) sums[x] = columns[x * step * stride];
    for (int dx = 1; dx < step; ++dx) {
      for (int x = 0; x < across; ++x) sums[x] += columns[(x * step + dx) * stride];
    }
  }

  float* cleared() {
    std::fill(columns_.begin(), columns_.end(), 0.0f);
    return columns_.data();
  }

  const CellImage& image_;
  const Cells& cells_;
  int together_;
  std::vector<float> columns_, shares_, means_;
};

template <class Pixel>
void pool(const CellImage& image, float* features, std::uint8_t* occupied, Runtime runtime) {
  const Cells cells(image.shape, image.steps);
  Team team(runtime, size_t{1} * image.shape[0] * image.shape[1] * image.shape[2]);
  std::vector<RowPooler<Pixel>> poolers(team.size(), {image, cells});
  for_each_row(team, cells.shape, [&](int z, int y, int worker) {
    const size_t start = cells.index(z, y, 0);
    poolers[worker].pool(z, y, {features + start, cells.size}, occupied + start);
  });
}

}  // namespace

void pool_cells(const CellImage& image, float* features, std::uint8_t* occupied, Runtime runtime) {
  (image.channels.are_bytes ? pool<std::uint8_t> : pool<float>)(image, features, occupied, runtime);
}

}  // namespace dcrf
