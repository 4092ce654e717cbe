// A "block" is a batch's values with the points as rows: the layout that the lattice wants, and
// the transpose of Planes.
#include "splat_slice.hpp"

#include "simd.hpp"
#include "simplex.hpp"

namespace dcrf {
namespace {

using simd::Row;

// The simplices of one group of points, in W columns: one pack, or two that share the indices.
template <int W>
struct Corners {
  static constexpr int kFirst = std::min(W, kPackWidth), kSecond = W - kFirst;

  Corners(const Tap& tap, int column, size_t point, Normalization side)
      : weights(&tap.lattice->weights[point * tap.lattice->corners]),
        rows(&tap.lattice->corner_rows[point * tap.lattice->corners]),
        scale(tap.lattice->scale_on(side, point)) {
    const size_t base_row = tap.lattice->base_rows[point / kChunk];
    float* pack = tap.rows.data + column * tap.rows.count;
    first = reinterpret_cast<char*>(pack + base_row * kFirst);
    if (kSecond > 0)
      second = reinterpret_cast<char*>(pack + kFirst * tap.rows.count + base_row * kSecond);
  }

  // Calls visit(the corner's weight, its row in the first pack, and in the second).
  template <class Visit>
  EIGEN_ALWAYS_INLINE void at(int p, int m, Visit visit) const {
    static_assert(sizeof(float) == kRowUnit);
    const size_t row = rows[m * kGroup + p];
    visit(simd::Factor(weights[m * kGroup + p]), reinterpret_cast<float*>(first + row * kFirst),
          reinterpret_cast<float*>(second + row * kSecond));
  }

  const float* weights;
  const std::uint16_t* rows;
  const float* scale;
  char *first, *second = nullptr;
};

template <int W, class Count>
DCRF_FLATTEN void splat_block(const Tile& tile, const Batch& batch, const Tap& tap, int column,
                              Count corners, Normalization side, const float* block) {
  using First = Row<Corners<W>::kFirst>;
  using Second = Row<Corners<W>::kSecond>;
  for (int g = 0; g < batch.groups; ++g, block += kGroup * W) {
    const Corners<W> simplex(tap, column, tile.offset + batch.starts[g], side);
    for (int p = 0, points = std::min(kGroup, tile.size - batch.starts[g]); p < points; ++p) {
      First one = First::load(block + p * W);
      Second two = Second::load(block + p * W + simplex.kFirst);
      if (simplex.scale) one = one * simplex.scale[p], two = two * simplex.scale[p];
      simd::repeat(corners, [&](int m) {
        simplex.at(p, m, [&](simd::Factor weight, float* first, float* second) {
          First::load(first).plus(weight, one).store(first);
          Second::load(second).plus(weight, two).store(second);
        });
      });
    }
  }
}

// Sets `block` to the sliced values plus `before`, which may be the same block.
template <int W, class Count>
DCRF_FLATTEN void slice_block(const Tile& tile, const Batch& batch, const Tap& tap, int column,
                              Count corners, Normalization side, const float* gains,
                              const float* before, float* block) {
  using First = Row<Corners<W>::kFirst>;
  using Second = Row<Corners<W>::kSecond>;
  constexpr int kFirst = Corners<W>::kFirst;
  const First first_gain = First::load(gains);
  const Second second_gain = Second::load(gains + kFirst);
  for (int g = 0; g < batch.groups; ++g) {
    const Corners<W> simplex(tap, column, tile.offset + batch.starts[g], side);
    for (int p = 0; p < kGroup; ++p, before += W, block += W) {
      First one = First::zero();
      Second two = Second::zero();
      simd::repeat(corners, [&](int m) {
        simplex.at(p, m, [&](simd::Factor weight, const float* first, const float* second) {
          one = m == 0 ? First::load(first) * weight : one.plus(weight, First::load(first));
          two = m == 0 ? Second::load(second) * weight : two.plus(weight, Second::load(second));
        });
      });
      if (simplex.scale) one = one * simplex.scale[p], two = two * simplex.scale[p];
      First::load(before).plus(first_gain, one).store(block);
      Second::load(before + kFirst).plus(second_gain, two).store(block + kFirst);
    }
  }
}

// The same for one column, where a vector holds a group's points rather than a point's labels.
template <class Count>
DCRF_FLATTEN void slice_column(const Tile& tile, const Batch& batch, const Tap& tap, int column,
                               Count corners, Normalization side, float gain, const float* before,
                               float* block) {
  using Group = Row<kGroup>;
  for (int g = 0; g < batch.groups; ++g, before += kGroup, block += kGroup) {
    const Corners<1> simplex(tap, column, tile.offset + batch.starts[g], side);
    Group sum = Group::zero();
    simd::repeat(corners, [&](int m) {
      float values[kGroup];
      simd::unrolled<kGroup>([&](int p) {
        simplex.at(p, m, [&](simd::Factor, const float* row, const float*) { values[p] = *row; });
      });
      sum = sum.plus(Group::load(simplex.weights + m * kGroup), Group::load(values));
    });
    if (simplex.scale) sum = Group::zero().plus(Group::load(simplex.scale), sum);
    Group::load(before).plus(gain, sum).store(block);
  }
}

template <int W>
DCRF_FLATTEN void planes_to_block(ConstPlanes planes, int columns, float* block) {
  if constexpr (W == 1) return static_cast<void>(std::copy_n(planes[0], kChunk, block));
  simd::transpose<W, false>(
      kChunk,
      [&](int p, int column, auto& packet) {
        using P = std::decay_t<decltype(packet)>;
        packet = column < columns ? simd::load<P>(planes[column] + p) : simd::pset1<P>(0);
      },
      [&](int p, int column, const auto& packet) { simd::store(block + p * W + column, packet); });
}

template <int W, bool Adds>
DCRF_FLATTEN void block_to_planes(const float* block, int columns, Planes planes) {
  if constexpr (W == 1) {
    if (!Adds) return static_cast<void>(std::copy_n(block, kChunk, planes[0]));
    return static_cast<void>(simd::Values(planes[0], kChunk) += simd::ConstValues(block, kChunk));
  }
  simd::transpose<W, true>(
      kChunk,
      [&](int p, int column, auto& packet) {
        packet = simd::load<std::decay_t<decltype(packet)>>(block + p * W + column);
      },
      [&](int p, int column, const auto& packet) {
        if (column >= columns) return;
        float* to = planes[column] + p;
        using P = std::decay_t<decltype(packet)>;
        simd::store(to, Adds ? simd::padd(simd::load<P>(to), packet) : packet);
      });
}

}  // namespace

void prefetch(const Tile& tile, const Batch& batch, const std::vector<Tap>& taps) {
  for (const Tap& tap : taps) {
    const size_t count = size_t{1} * kGroup * tap.lattice->corners;
    for (int g = 0; g < batch.groups; ++g) {
      const size_t first = (tile.offset + batch.starts[g]) * tap.lattice->corners;
      for (size_t i = 0; i < count; i += 16) simd::prefetch(&tap.lattice->weights[first + i]);
      for (size_t i = 0; i < count; i += 32) simd::prefetch(&tap.lattice->corner_rows[first + i]);
    }
  }
}

void splat(const Tile& tile, const Batch& batch, ConstPlanes values, const std::vector<Tap>& taps,
           Direction direction) {
  if (taps.empty()) return;
  const auto side = splat_side(direction);
  taps[0].rows.for_each_pack<2 * kPackWidth>([&](int first, auto width) {
    constexpr int W = decltype(width)::value;
    const int columns = std::min(W, taps[0].rows.columns - first);
    alignas(64) float block[kChunk * W];
    planes_to_block<W>(values.from_row(first), columns, block);
    for (const Tap& tap : taps) {
      with_corners(tap.lattice->corners, [&](auto corners) {
        splat_block<W>(tile, batch, tap, first, corners, side, block);
      });
    }
  });
}

void slice(const Tile& tile, const Batch& batch, const std::vector<Tap>& taps, Planes values,
           Direction direction, bool adds) {
  if (taps.empty()) return;
  const auto side = slice_side(direction);
  taps[0].rows.for_each_pack<2 * kPackWidth>([&](int first, auto width) {
    constexpr int W = decltype(width)::value;
    const int columns = std::min(W, taps[0].rows.columns - first);
    alignas(64) static constexpr float kZeros[kChunk * W] = {};
    alignas(64) float block[kChunk * W];
    std::fill(block + batch.groups * kGroup * W, block + kChunk * W, 0.0f);
    const float* before = kZeros;
    for (const Tap& tap : taps) {
      float gains[W] = {};
      for (int c = 0; c < columns; ++c) {
        gains[c] = tap.lattice->blur_correction * (tap.gains ? tap.gains[first + c] : 1);
      }
      with_corners(tap.lattice->corners, [&](auto corners) {
        if constexpr (W == 1) {
          slice_column(tile, batch, tap, first, corners, side, gains[0], before, block);
        } else {
          slice_block<W>(tile, batch, tap, first, corners, side, gains, before, block);
        }
      });
      before = block;
    }
    (adds ? block_to_planes<W, true> : block_to_planes<W, false>)(block, columns,
                                                                  values.from_row(first));
  });
}

}  // namespace dcrf
