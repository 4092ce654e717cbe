#include "features.hpp"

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

}  // namespace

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
