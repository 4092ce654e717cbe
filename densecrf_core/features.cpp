#include "features.hpp"

#include <cstdio>

#include "simd.hpp"

namespace dcrf {
namespace {

void read_coordinate(const Tile& tile, int axis, Shape origin, float* out) {
  for (const Run& run : tile.runs) {
    const int first = Shape{run.z, run.y, run.x}[axis] + origin[axis], step = axis == 2;
    for (int i = 0, length = run.length; i < length; ++i) {
      out[i] = static_cast<float>(first + step * i);
    }
    out += run.length;
  }
}

template <class T, class Stride>
void read_channel(const Tile& tile, const T* channel, Stride stride, float* __restrict out) {
  for (const Run& run : tile.runs) {
    const T* from = channel + static_cast<std::ptrdiff_t>(run.start) * stride;
    for (std::ptrdiff_t i = 0, length = run.length; i < length; ++i) out[i] = from[i * stride];
    out += run.length;
  }
}

// The strides of planar and of RGB images are constants here, so that their loops vectorise.
template <class T>
void read_channel(const Tile& tile, const Features& features, int index, float* out) {
  const T* channel = static_cast<const T*>(features.channels) + index * features.channel_stride;
  switch (features.point_stride) {
    case 1:
      return read_channel(tile, channel, std::integral_constant<int, 1>(), out);
    case 3:
      return read_channel(tile, channel, std::integral_constant<int, 3>(), out);
    default:
      return read_channel(tile, channel, features.point_stride, out);
  }
}

using Extremes = std::pair<float, float>;

// Of the points that take part. A NaN makes it infinite.
template <class T>
Extremes channel_range(const Features& features, int index, const Tiling& tiling, Team& team) {
  std::vector<Extremes> ranges(tiling.tiles().size());
  team.run(ranges.size(), [&](size_t t, int) {
    using Span = simd::Row<kChunk / 2>;
    const Tile& tile = tiling.tiles()[t];
    float plane[kTilePoints];
    read_channel<T>(tile, features, index, plane);
    tile.pad(plane);
    Span low = Span::load(plane), high = low, zero = Span::zero();
    for (int p = 0; p < tile.padded_size; p += kChunk / 2) {
      const Span values = Span::load(plane + p);
      low = low.min(values), high = high.max(values), zero = zero + (values - values);
    }
    ranges[t] = {lanes_of(low).minCoeff(), lanes_of(high).maxCoeff()};
    if (lanes_of(zero).sum() != 0) ranges[t] = {-HUGE_VALF, HUGE_VALF};
  });
  Extremes all = ranges.empty() ? Extremes() : ranges[0];
  for (const auto& [low, high] : ranges)
    all = {std::min(all.first, low), std::max(all.second, high)};
  return all;
}

}  // namespace

void Features::find_bounds(const Tiling& tiling, Team& team) {
  bounds.clear();
  for (int j = 0; j < count(); ++j) {
    const double width = widths[j], farthest = kFarthestWidths * width;
    std::pair<double, double> range = {0, 255};
    if (j < axes) {
      range = {origin[2 - j], origin[2 - j] + (tiling.shape()[2 - j] - 1.0)};
    } else if (!channels_are_bytes) {
      range = channel_range<float>(*this, j - axes, tiling, team);
    } else if (range.second > farthest) {
      range = channel_range<std::uint8_t>(*this, j - axes, tiling, team);
    }
    const auto [low, high] = range;
    if (!(width >= 1e-30f && width <= 1e30f && std::max(-low, high) <= farthest)) {
      char problem[99];
      std::snprintf(problem, sizeof(problem), "feature %d spans %g to %g at a width of %g", j, low,
                    high, width);
      throw BadFeature(problem);
    }
    bounds.emplace_back(low / width, high / width);
  }
}

void Features::read(const Tile& tile, Planes out) const {
  for (int j = 0; j < count(); ++j) {
    float* plane = out[j];
    if (j < axes) {
      read_coordinate(tile, 2 - j, origin, plane);
    } else if (channels_are_bytes) {
      read_channel<std::uint8_t>(tile, *this, j - axes, plane);
    } else {
      read_channel<float>(tile, *this, j - axes, plane);
    }
    tile.pad(plane);
    // A true division: a reciprocal would round differently, and so build another lattice.
    const float width = widths[j];
    for (int p = 0, size = tile.padded_size; p < size; ++p) plane[p] /= width;
  }
}

}  // namespace dcrf
