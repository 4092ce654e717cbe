// The inner loops of the filter, for rows of W floats. A "block" is one chunk's values with the
// points as rows: the layout that the lattice wants, and the transpose of Planes.
#pragma once

#include "lattice.hpp"
#include "simd.hpp"
#include "simplex.hpp"

namespace dcrf::kernels {

using simd::Row;

constexpr int kMaxWidth = 16;
constexpr size_t kLookAhead = 160;  // Rows are prefetched this many items early.

// Twelve columns may as well take one packet of sixteen, unless memory is what counts.
inline int pack_width(int columns, bool frugal) {
  const int width = columns <= 2 ? columns : std::min(kMaxWidth, (columns + 3) / 4 * 4);
  return width == 12 && simd::kLanes == 16 && !frugal ? 16 : width;
}

template <class Body>
void with_width(int width, Body&& body) {
  switch (width) {
    case 1:
      return body(Constant<1>());
    case 2:
      return body(Constant<2>());
    case 4:
      return body(Constant<4>());
    case 8:
      return body(Constant<8>());
    case 12:
      return body(Constant<12>());
    default:
      return body(Constant<kMaxWidth>());
  }
}

// The simplices of one chunk of points.
struct Corners {
  Corners(const Lattice& lattice, size_t point)
      : weights(&lattice.weights[point * lattice.corners]),
        rows(&lattice.corner_rows[point * lattice.corners]),
        base_row(lattice.base_rows[point / kChunk]) {}

  const float* weights;
  const std::uint16_t* rows;
  size_t base_row;
};

template <int W, class Count>
void splat(Corners simplex, Count corners, int points, const float* scale, const float* block,
           float* values) {
  values += simplex.base_row * W;
  for (int p = 0; p < points; ++p) {
    Row<W> value = Row<W>::load(block + p * W);
    if (scale) value = value * scale[p];
    for (int m = 0; m < corners; ++m) {
      float* row = values + size_t{simplex.rows[p * corners + m]} * W;
      Row<W>::load(row).plus(simplex.weights[p * corners + m], value).store(row);
    }
  }
}

// Sets `block` to the sliced values plus `before`, which may be the same block.
template <int W, class Count>
void slice(Corners simplex, Count corners, const float* scale, const Row<W> gain,
           const float* values, const float* before, float* block) {
  values += simplex.base_row * W;

  for (int p = 0; p < kChunk; ++p) {
    const auto corner = [&](int m) {
      return Row<W>::load(values + size_t{simplex.rows[p * corners + m]} * W);
    };
    Row<W> sum = corner(0) * simplex.weights[p * corners];
    for (int m = 1; m < corners; ++m) sum = sum.plus(simplex.weights[p * corners + m], corner(m));
    if (scale) sum = sum * scale[p];
    Row<W>::load(before + p * W).plus(gain, sum).store(block + p * W);
  }
}

// Adds half of each neighbour, in place: walking along a line, only the previous vertex's old
// value must be remembered. A link of zero stands in for a branch at the end of a line.
template <int W>
void blur(const std::uint32_t* items, size_t count, float* values) {
  static constexpr float kLink[] = {0, 0.5f};
  const auto row = [&](size_t i) { return values + size_t{items[i] & ~kLinked} * W; };
  for (size_t i = 0; i < std::min(count, kLookAhead); ++i) simd::prefetch(row(i));
  float* place = row(0);
  Row<W> current = Row<W>::load(place), blurred = current;
  for (size_t i = 1; i < count; ++i) {
    if (i + kLookAhead < count) {
      simd::prefetch(row(i + kLookAhead));
      if (W == 12) simd::prefetch(row(i + kLookAhead) + W - 1);  // It may span two cache lines.
    }
    const float link = kLink[items[i] / kLinked];
    float* next_place = row(i);
    const Row<W> next = Row<W>::load(next_place);
    blurred.plus(link, next).store(place);
    blurred = next.plus(link, current);
    current = next;
    place = next_place;
  }
  blurred.store(place);
}

// Adds each ghost to its owner, or else copies each owner to its ghosts.
template <int W, bool ToOwners>
void exchange(const Ghost* ghosts, size_t count, float* values) {
  for (size_t i = 0; i < count; ++i) {
    if (i + kLookAhead < count) {
      simd::prefetch(values + size_t{ghosts[i + kLookAhead].owner} * W);
      simd::prefetch(values + size_t{ghosts[i + kLookAhead].row} * W);
    }
    float* owner = values + size_t{ghosts[i].owner} * W;
    float* ghost = values + size_t{ghosts[i].row} * W;
    if (ToOwners) {
      (Row<W>::load(owner) + Row<W>::load(ghost)).store(owner);
    } else {
      Row<W>::load(owner).store(ghost);
    }
  }
}

template <int W>
void planes_to_block(ConstPlanes planes, int columns, float* block) {
  simd::transpose<W, false>(
      kChunk,
      [&](int p, int column, auto& packet) {
        using P = std::decay_t<decltype(packet)>;
        packet = column < columns ? simd::load<P>(planes[column] + p) : simd::pset1<P>(0);
      },
      [&](int p, int column, const auto& packet) { simd::store(block + p * W + column, packet); });
}

template <int W>
void add_block_to_planes(const float* block, int columns, Planes planes) {
  simd::transpose<W, true>(
      kChunk,
      [&](int p, int column, auto& packet) {
        packet = simd::load<std::decay_t<decltype(packet)>>(block + p * W + column);
      },
      [&](int p, int column, const auto& packet) {
        if (column >= columns) return;
        float* to = planes[column] + p;
        simd::store(to, simd::padd(simd::load<std::decay_t<decltype(packet)>>(to), packet));
      });
}

}  // namespace dcrf::kernels
