#include "blur.hpp"

#include <bitset>

#include "simd.hpp"

namespace dcrf {
namespace {

using simd::Row;

struct Pair {
  size_t from, to;
  size_t coming = 0;  // A row to read soon.
};

constexpr auto same_row = [](size_t row) { return Pair{row, row}; };

// Which column of one pack goes to each column of another.
template <int From, int To>
class Shuffle {
 public:
  // -1 gives zero.
  explicit Shuffle(const int* sources) {
#ifdef __AVX2__
    sources_ = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(sources));
    unused_ = _mm256_castsi256_ps(_mm256_srai_epi32(sources_, 31));
#else
    for (int c = 0; c < To; ++c) sources_[c] = std::max(sources[c], 0), used_[c] = sources[c] >= 0;
#endif
  }

  EIGEN_ALWAYS_INLINE Row<To> operator()(const float* from) const {
    float to[kPackWidth];
#ifdef __AVX2__
    const __m256 row = From == 8   ? _mm256_loadu_ps(from)
                       : From == 4 ? _mm256_castps128_ps256(_mm_loadu_ps(from))
                                   : _mm256_set1_ps(*from);
    _mm256_storeu_ps(to, _mm256_andnot_ps(unused_, _mm256_permutevar8x32_ps(row, sources_)));
#else
    simd::unrolled<To>([&](int c) { to[c] = from[sources_[c]] * used_[c]; });
#endif
    return Row<To>::load(to);
  }

 private:
#ifdef __AVX2__
  __m256i sources_;
  __m256 unused_;
#else
  int sources_[To];
  float used_[To];
#endif
};

// Up to kPackWidth columns of some rows, with their padding.
struct Strip {
  template <int Pack>
  Strip(PackedRows<Pack> rows, int first)
      : data(rows.pack(first).data + first % Pack),
        stride(rows.pack(first).columns),
        width(std::min(kPackWidth, rows.width() - first)) {}

  float* data;
  size_t stride;
  int width;
};

template <int From, int To, bool Far, class Link>
DCRF_FLATTEN void move_strip(Strip from, Strip to, const int* sources, bool adds, size_t links,
                             Link link) {
  const auto move = [&](auto read) {
    for (size_t i = 0; adds && i < links; ++i) {
      const Pair rows = link(i);
      float* sum = to.data + rows.to * to.stride;
      (Row<To>::load(sum) + read(from.data + rows.from * from.stride)).store(sum);
    }
    for (size_t i = 0; !adds && i < links; ++i) {
      const Pair rows = link(i);
      if (Far) simd::prefetch(from.data + rows.coming * from.stride);
      read(from.data + rows.from * from.stride).store(to.data + rows.to * to.stride);
    }
  };
  if constexpr (From == To) {
    bool same = true;
    for (int c = 0; c < To; ++c) same = same && sources[c] == c;
    if (same) return move([](const float* row) { return Row<To>::load(row); });
  }
  move(Shuffle<From, To>(sources));
}

// Adds from[link(i).from] to to[link(i).to] for `links` rows, or if not `adds` sets consecutive
// rows. One side is a tile's rows, whose `labels` the other holds in `columns`.
template <bool FromTile, class From, class To, class Link>
void move_rows(From from, To to, const int* labels, ColumnOf columns, bool adds, size_t links,
               Link link) {
  const int own_columns = FromTile ? from.columns : to.columns;
  std::bitset<(kMostLabels + kPackWidth) / kPackWidth> is_set;  // Per pack of `to`.
  for (int first = 0; first < own_columns; first += kPackWidth) {
    // The other side's columns for this pack. They are moved one of its packs at a time.
    int others[kPackWidth];
    for (int c = 0; c < kPackWidth; ++c)
      others[c] = first + c < own_columns ? columns[labels[first + c]] : -1;
    for (int leader = 0; leader < kPackWidth; ++leader) {
      if (others[leader] < 0) continue;
      const int other_first = others[leader] / kPackWidth * kPackWidth;
      const int from_first = FromTile ? first : other_first,
                to_first = FromTile ? other_first : first;
      const Strip source(from, from_first), target(to, to_first);
      int sources[kPackWidth];
      // Padding may as well be copied, since it holds zeros.
      for (int c = 0; c < kPackWidth; ++c)
        sources[c] = from_first + c >= from.columns && c < source.width ? c : -1;
      for (int c = leader; c < kPackWidth; ++c) {
        const int other = others[c] - other_first;
        if (other < 0 || other >= kPackWidth) continue;
        sources[FromTile ? other : c] = FromTile ? c : other;
        others[c] = -1;
      }
      with_width<kPackWidth>(source.width, [&](auto from_width) {
        with_width<kPackWidth>(target.width, [&](auto to_width) {
          move_strip<decltype(from_width)::value, decltype(to_width)::value, !FromTile>(
              source, target, sources, adds || is_set[to_first / kPackWidth], links, link);
        });
      });
      is_set[to_first / kPackWidth] = true;
    }
  }
  for (int first = 0; !adds && first < to.columns; first += kPackWidth) {
    if (is_set[first / kPackWidth] || links == 0) continue;
    const Strip target(to, first);
    std::fill_n(target.data + link(0).to * target.stride, links * target.stride, 0.0f);
  }
}

template <int W>
EIGEN_ALWAYS_INLINE void prefetch_row(const float* row) {
  simd::prefetch(row);
  if (W == 12) simd::prefetch(row + W - 1);  // It may span two cache lines.
}

// Calls move(a count of columns as a constant, a tile's row, its vertex) for the W columns from
// `first` on. They are one pack of `vertices`, and up to two of `own`.
template <int W, class Move>
DCRF_FLATTEN void pair_rows(const Lattice& lattice, Share share, Rows own, int first,
                            float* vertices, Move move) {
  constexpr int kFirst = std::min(W, kPackWidth), kSecond = W - kFirst;
  const std::uint32_t* vertex = &lattice.row_vertices[lattice.tile_rows[share.tile]];
  float *one = own.pack(first).data, *two = one + kFirst * own.count;
  for (size_t row = share.begin; row < share.end; ++row) {
    if (W > 1) prefetch_row<W>(vertices + size_t{vertex[row + kLookAhead]} * W);
    float* place = vertices + size_t{vertex[row]} * W;
    move(Constant<kFirst>(), one + row * kFirst, place);
    move(Constant<kSecond>(), two + row * kSecond, place + kFirst);
  }
}

// Adds half of each neighbour, in place: walking along a line, only the previous vertex's old
// value must be remembered. A link of zero stands in for a branch at the end of a line.
template <int W>
DCRF_FLATTEN void blur_lines(const std::uint32_t* items, size_t count, float* values) {
  static constexpr float kLink[] = {0, 0.5f};
  const auto row = [&](size_t i) { return values + size_t{items[i] & ~kLinked} * W; };
  constexpr bool kIsFar = W > 1;  // Single floats are mostly in the cache already.
  for (size_t i = 0; kIsFar && i < std::min(count, kLookAhead); ++i) simd::prefetch(row(i));
  float* place = row(0);
  Row<W> current = Row<W>::load(place), blurred = current;
  for (size_t i = 1; i < count; ++i) {
    if (kIsFar && i + kLookAhead < count) prefetch_row<W>(row(i + kLookAhead));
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

// The same where every neighbour is `step` floats away. The two ends lie in the margin.
void blur_mesh(const float* __restrict from, size_t count, size_t step, float* __restrict to) {
  std::fill_n(to, step, 0.0f);
  for (size_t i = step; i < count - step; ++i) {
    to[i] = from[i] + 0.5f * (from[i - step] + from[i + step]);
  }
  std::fill_n(to + count - step, step, 0.0f);
}

int axis_at(int step, const Lattice& lattice, Direction direction) {
  return direction == Direction::kForward ? step : lattice.corners - 1 - step;
}

// value(first column, width, row) gives the values to bound.
template <class Packed, class Value>
DCRF_FLATTEN void bound(const Lattice& lattice, size_t tile, Packed shape, Bounds& bounds,
                        Value value) {
  const float* gains = &lattice.row_gains[lattice.tile_rows[tile]];
  const size_t rows = lattice.rows_of(tile);
  shape.for_each_pack([&](int first, auto width) {
    using Values = Row<decltype(width)::value>;
    const auto at = value(first, width);
    // Two of each, to hide their latency.
    Values least[2] = {Values::zero(), Values::zero()}, greatest[2] = {least[0], least[1]};
    Values sum = Values::zero();
    const auto include = [&](size_t row, int i) {
      const Values scaled = at(row) * gains[row];
      sum = sum + scaled;
      least[i] = least[i].min(scaled);
      greatest[i] = greatest[i].max(scaled);
    };
    for (size_t row = 0; row + 1 < rows; row += 2) include(row, 0), include(row + 1, 1);
    if (rows % 2) include(rows - 1, 0);
    least[0].min(least[1]).store(&bounds.low[first]);
    greatest[0].max(greatest[1]).store(&bounds.high[first]);
    (sum * (1.0f / rows)).store(&bounds.mean[first]);
  });
}

}  // namespace

void blur_vertices(const Lattice& lattice, const SplatOf& splat_of, ColumnOf columns,
                   VertexRows vertices, Direction direction, Team& team) {
  team.run(lattice.parts.size(), [&](size_t index, int) {
    const Part& part = lattice.parts[index];
    vertices.for_each_pack([&](int first, int width) {
      std::fill_n(vertices.pack(first).data + part.begin * width, (part.end - part.begin) * width,
                  0.0f);
    });
    for (const Share& share : part.shares) {
      const LabelledRows splat = splat_of(share.tile);
      const std::uint32_t* vertex =
          &lattice.row_vertices[lattice.tile_rows[share.tile] + share.begin];
      move_rows<true>(
          splat.rows, vertices, splat.labels, columns, true, share.end - share.begin,
          [first = share.begin, vertex](size_t i) { return Pair{first + i, vertex[i]}; });
    }
  });
  blur_sums(lattice, vertices, direction, team);
}

void sum_tiles(const Lattice& lattice, float* splatted, VertexRows vertices, Team& team) {
  team.run(lattice.parts.size(), [&](size_t index, int) {
    const Part& part = lattice.parts[index];
    vertices.for_each_pack([&](int first, auto width) {
      constexpr int W = decltype(width)::value;
      float* sums = vertices.pack(first).data;
      std::fill_n(sums + part.begin * W, (part.end - part.begin) * W, 0.0f);
      for (const Share& share : part.shares) {
        const Rows own = tile_rows(lattice, share.tile, splatted, vertices.columns);
        pair_rows<W>(lattice, share, own, first, sums, [](auto count, float* row, float* vertex) {
          using Values = Row<decltype(count)::value>;
          (Values::load(vertex) + Values::load(row)).store(vertex);
        });
      }
    });
  });
}

void read_vertices(const Lattice& lattice, size_t tile, VertexRows vertices, Rows out) {
  vertices.for_each_pack([&](int first, auto width) {
    pair_rows<decltype(width)::value>(lattice, {tile, 0, out.count}, out, first,
                                      vertices.pack(first).data,
                                      [](auto count, float* row, float* vertex) {
                                        Row<decltype(count)::value>::load(vertex).store(row);
                                      });
  });
}

void blur_sums(const Lattice& lattice, VertexRows vertices, Direction direction, Team& team) {
  // One pack at a time, through all its passes, so that it stays in cache.
  vertices.for_each_pack([&](int first, auto width) {
    for (int step = 0; step < lattice.corners; ++step) {
      const Lines& lines = lattice.lines[axis_at(step, lattice, direction)];
      team.run(lines.parts(), [&](size_t part, int) {
        blur_lines<decltype(width)::value>(&lines.items[lines.cuts[part]],
                                           lines.cuts[part + 1] - lines.cuts[part],
                                           vertices.pack(first).data);
      });
    }
  });
}

void read_vertices(const Lattice& lattice, size_t tile, VertexRows vertices, ColumnOf columns,
                   LabelledRows out) {
  const std::uint32_t* vertex = &lattice.row_vertices[lattice.tile_rows[tile]];
  // Two of the tile's packs come from each cache line, which must stay near between them.
  constexpr size_t kRowsAtOnce = 512;
  for (size_t first = 0; first < out.rows.count; first += kRowsAtOnce) {
    move_rows<false>(vertices, out.rows, out.labels, columns, false,
                     std::min(kRowsAtOnce, out.rows.count - first), [first, vertex](size_t i) {
                       return Pair{vertex[first + i], first + i, vertex[first + i + kLookAhead]};
                     });
  }
}

void blur_patch(const Lattice& lattice, size_t tile, const SplatOf& splat_of, ColumnOf columns,
                Rows out, Direction direction, Buffer<float>& scratch) {
  const Patch& patch = lattice.patches[tile];
  const Rows sum = rows_in_scratch(scratch, out.count, out.columns);
  copy_labels(splat_of(tile), columns, sum);
  for (const Patch::Neighbour& neighbour : patch.neighbours) {
    const LabelledRows splat = splat_of(neighbour.tile);
    const Patch::Link* links = &patch.links[neighbour.first_link];
    move_rows<true>(splat.rows, sum, splat.labels, columns, true, neighbour.links,
                    [links](size_t i) { return Pair{links[i].from, links[i].to}; });
  }
  out.for_each_pack([&](int first, auto width) {
    constexpr int W = decltype(width)::value;
    float *from = sum.pack(first).data, *to = out.pack(first).data;
    for (int step = 0; step < 3; ++step, std::swap(from, to)) {
      blur_mesh(from, out.count * W, std::abs(patch.steps[axis_at(step, lattice, direction)]) * W,
                to);
      for (size_t row : patch.missing) Row<W>::zero().store(to + row * W);
    }
  });
}

void copy_labels(LabelledRows from, ColumnOf columns, Rows to) {
  move_rows<true>(from.rows, to, from.labels, columns, false, to.count, same_row);
}

void add_labels(LabelledRows from, ColumnOf columns, Rows to) {
  move_rows<true>(from.rows, to, from.labels, columns, true, to.count, same_row);
}

void bound_vertices(const Lattice& lattice, size_t tile, VertexRows vertices, Bounds& bounds) {
  const std::uint32_t* vertex = &lattice.row_vertices[lattice.tile_rows[tile]];
  bound(lattice, tile, vertices, bounds, [&](int first, auto width) {
    return [vertex, values = vertices.pack(first).data](size_t row) {
      constexpr int W = decltype(width)::value;
      prefetch_row<W>(values + size_t{vertex[row + kLookAhead]} * W);
      return Row<W>::load(values + size_t{vertex[row]} * W);
    };
  });
}

void replace_rows(const Lattice& lattice, size_t tile, Rows before, Rows after, Bounds& bounds) {
  bound(lattice, tile, after, bounds, [&](int first, auto width) {
    return [old = before.pack(first).data, now = after.pack(first).data](size_t row) {
      constexpr int W = decltype(width)::value;
      const Row<W> value = Row<W>::load(now + row * W),
                   change = value - Row<W>::load(old + row * W);
      value.store(old + row * W);
      return change;
    };
  });
}

}  // namespace dcrf
