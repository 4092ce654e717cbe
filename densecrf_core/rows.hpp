// Values on a lattice: a row per vertex, and a column per label. Several columns lie side by side
// in a "pack", so that splat, blur and slice handle them with one vector instruction.
#pragma once

#include <algorithm>

#include "buffer.hpp"

namespace dcrf {

constexpr int kPackWidth = 8;

// The floats that a row takes. The padding holds zeros.
inline int width_for(int columns) { return columns == 1 ? 1 : (columns + 3) / 4 * 4; }

// Calls body(width as a constant), for a width from width_for() that is at most `Most`.
template <int Most, class Body>
void with_width(int width, Body&& body) {
  if constexpr (Most == 1) {
    body(Constant<1>());
  } else if (width == Most) {
    body(Constant<Most>());
  } else {
    with_width<std::max(Most - 4, 1)>(width, body);
  }
}

template <int Pack>
struct PackedRows {
  float* data = nullptr;
  size_t count = 0;
  int columns = 0;

  int width() const { return width_for(columns); }
  size_t floats() const { return count * width(); }
  void clear() const { std::fill_n(data, floats(), 0.0f); }

  // Up to `most` columns, with their padding, from the start of the pack that holds `column`.
  PackedRows pack(int column, int most = Pack) const {
    const int first = column / Pack * Pack;
    return {data + first * count, count, std::min(most, width() - first)};
  }

  // Calls body(first column, width as a constant) for `Step` columns at a time.
  template <int Step = Pack, class Body>
  void for_each_pack(Body&& body) const {
    for (int first = 0; first < columns; first += Step) {
      with_width<Step>(pack(first, Step).columns, [&](auto width) { body(first, width); });
    }
  }
};

using Rows = PackedRows<kPackWidth>;  // A tile's.
// A whole lattice's. They are read at random, so a pack fills a cache line.
using VertexRows = PackedRows<2 * kPackWidth>;

// Uninitialised rows in `storage`, which grows to hold them.
inline Rows rows_in_scratch(Buffer<float>& storage, size_t count, int columns) {
  return {planes_in(storage, 1, count * width_for(columns))[0], count, columns};
}

}  // namespace dcrf
