#include "resampling.hpp"

#include <cmath>

#include "simd.hpp"

namespace dcrf {
namespace {

constexpr size_t kBytesAhead = 8192, kRowsTogether = 8;

// Makes one row from the weighted rows that a map names for it.
struct RowSum {
  const AxisMap::Source *begin, *end;
  ConstPlanes rows;
  float factor;

  // Calls put(first, the sums as a Row) along `length` values, an even number of them at a time.
  template <class Put>
  DCRF_FLATTEN void along(size_t length, Put put) const {
    size_t first = 0;
    for (; first + 32 <= length; first += 32) put(first, at<32>(first));
    for (; first + 8 <= length; first += 8) put(first, at<8>(first));
    for (; first + 2 <= length; first += 2) put(first, at<2>(first));
    if (first < length) put(first, at<1>(first));
  }

  template <int W>
  simd::Row<W> at(size_t first) const {
    simd::Row<W> sum = simd::Row<W>::zero();
    for (const AxisMap::Source* source = begin; source < end; ++source) {
      const float* values = rows[source->index] + first;
      // Several rows at once are too much for the CPU's own prefetching.
      const auto coming = reinterpret_cast<std::uintptr_t>(values) + kBytesAhead;
      for (int line = 0; line < W / 16; ++line)
        simd::prefetch(reinterpret_cast<const char*>(coming + 64 * line));
      sum = sum.plus(factor * source->weight, simd::Row<W>::load(values));
    }
    return sum;
  }
};

template <int W>
void put_row(const simd::Row<W>& values, bool adds, float* out) {
  (adds ? values + simd::Row<W>::load(out) : values).store(out);
}

// Writes the mean of each pair of values, or else the first.
template <bool Mean, int W>
void put_halved(const simd::Row<W>& values, float* __restrict out) {
  float lanes[W];
  values.store(lanes);
  int i = 0;
#ifdef __AVX2__  // Compilers take so short a loop apart into single numbers.
  for (; i + 8 <= W / 2; i += 8) {
    const __m256 a = _mm256_loadu_ps(lanes + 2 * i), b = _mm256_loadu_ps(lanes + 2 * i + 8);
    __m256 mixed = _mm256_shuffle_ps(a, b, 0x88);
    if (Mean)
      mixed =
          _mm256_mul_ps(_mm256_set1_ps(0.5f), _mm256_add_ps(mixed, _mm256_shuffle_ps(a, b, 0xDD)));
    _mm256_storeu_ps(out + i,
                     _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(mixed), 0xD8)));
  }
#endif
  for (; i < W / 2; ++i) out[i] = Mean ? 0.5f * (lanes[2 * i] + lanes[2 * i + 1]) : lanes[2 * i];
}

template <int W>
void put_doubled(const simd::Row<W>& values, float* __restrict out) {
  float lanes[W];
  (values * 0.5f).store(lanes);
  for (int i = 0; i < W; ++i) out[2 * i] = out[2 * i + 1] = lanes[i];
}

// N rows share the reading of the map.
template <int N>
DCRF_FLATTEN void map_together(const AxisMap& map, ConstPlanes rows, Planes out) {
  const AxisMap::Source* source = map.sources.data();
  for (int i = 0, outputs = map.outputs(); i < outputs; ++i) {
    float sums[N] = {};
    for (const auto* end = map.first_of(i + 1); source < end; ++source)
      simd::unrolled<N>([&](int n) { sums[n] += source->weight * rows[n][source->index]; });
    simd::unrolled<N>([&](int n) { out[n][i] = sums[n]; });
  }
}

void map_rows(const AxisMap& map, ConstPlanes rows, size_t count, Planes out) {
  size_t row = 0;
  for (; row + kRowsTogether <= count; row += kRowsTogether)
    map_together<kRowsTogether>(map, rows.from_row(row), out.from_row(row));
  for (; row < count; ++row) map_together<1>(map, rows.from_row(row), out.from_row(row));
}

// One map for the pairs of indices along two axes.
AxisMap joined(const AxisMap& outer, const AxisMap& inner) {
  AxisMap both;
  both.inputs = outer.inputs * inner.inputs;
  both.starts = {0};
  for (int z = 0; z < outer.outputs(); ++z) {
    for (int y = 0; y < inner.outputs(); ++y) {
      for (const auto* a = outer.first_of(z); a < outer.first_of(z + 1); ++a) {
        for (const auto* b = inner.first_of(y); b < inner.first_of(y + 1); ++b)
          both.sources.push_back({a->index * inner.inputs + b->index, a->weight * b->weight});
      }
      both.starts.push_back(both.sources.size());
    }
  }
  return both;
}

}  // namespace

AxisMap::AxisMap(int size, const std::vector<double>& places) : inputs(size), starts{0} {
  for (size_t i = 0; i < places.size(); ++i) {
    const double place = std::min(std::max(0.0, places[i]), size - 1.0);
    const int below = static_cast<int>(place);
    const auto part = static_cast<float>(place - below);
    sources.push_back({below, 1 - part});
    if (part > 0) sources.push_back({below + 1, part});
    starts.push_back(sources.size());
  }
  const auto goes = [&](int step, double start) {
    bool is_so = outputs() == size / step;
    for (int i = 0; i < outputs(); ++i) is_so &= places[i] == start + step * i;
    return is_so;
  };
  if (goes(2, 0.5)) form = Form::kHalving;
  if (goes(2, 0)) form = Form::kEveryOther;
  if (goes(1, 0)) form = Form::kSame;
}

AxisMap AxisMap::transposed() const {
  AxisMap back;
  back.inputs = outputs();
  back.form = form == Form::kHalving ? Form::kDoubling : form == Form::kSame ? form : Form::kAny;
  back.starts.resize(inputs + size_t{1});
  for (const Source& source : sources) ++back.starts[source.index];
  std::partial_sum(back.starts.begin(), back.starts.end(), back.starts.begin());
  back.sources.resize(sources.size());
  for (int i = outputs(); i-- > 0;) {
    for (size_t s = starts[i]; s < starts[i + 1]; ++s)
      back.sources[--back.starts[sources[s].index]] = {i, sources[s].weight};
  }
  return back;
}

Resampling::Resampling(Shape shape, const SamplePositions& places, bool transposed)
    : down_(joined({shape[0], places[0]}, {shape[1], places[1]})), along_(shape[2], places[2]) {
  if (transposed) down_ = down_.transposed(), along_ = along_.transposed();
}

void Resampling::apply(ConstPlanes values, int rows, float factor, bool adds, Planes out,
                       Runtime runtime) const {
  constexpr size_t kValuesPerPoint = 16;  // A value here is far less work than a lattice's point.
  Team team(runtime, rows * std::max(inputs(), outputs()) / kValuesPerPoint);
  std::vector<Buffer<float>> scratch(team.size());
  team.run(rows, [&](size_t row, int worker) {
    apply_to_one(values[row], factor, adds, out[row], scratch[worker]);
  });
}

void Resampling::apply_to_one(const float* values, float factor, bool adds, float* result,
                              Buffer<float>& scratch) const {
  using Form = AxisMap::Form;
  const size_t length = along_.inputs, width = along_.outputs(), rows = down_.outputs();
  ConstPlanes given{values, length};
  const Planes out{result, width};
  const auto sum_for = [&](size_t row) {
    return RowSum{down_.first_of(row), down_.first_of(row + 1), given, factor};
  };
  const auto make = [&](size_t row, size_t count, bool is_added, float* to) {
    sum_for(row).along(count, [=](size_t i, auto sums) { put_row(sums, is_added, to + i); });
  };
  const auto put_all = [&](auto put) {
    for (size_t row = 0; row < rows; ++row)
      sum_for(row).along(length, [put, to = out[row]](size_t i, auto sums) { put(to, i, sums); });
  };

  if (along_.form == Form::kSame) {
    for (size_t row = 0; row < rows; ++row) make(row, width, adds, out[row]);
  } else if (along_.form == Form::kHalving && !adds) {
    put_all([](float* to, size_t i, auto sums) { put_halved<true>(sums, to + i / 2); });
  } else if (along_.form == Form::kEveryOther && !adds) {
    put_all([](float* to, size_t i, auto sums) { put_halved<false>(sums, to + i / 2); });
  } else if (along_.form == Form::kDoubling && !adds) {
    put_all([](float* to, size_t i, auto sums) { put_doubled(sums, to + 2 * i); });
    for (size_t row = 0; width % 2 && row < rows; ++row)
      out[row][width - 1] = 0;                  // It has no pair.
  } else if (down_.inputs < down_.outputs()) {  // The slow step goes where the rows are fewer.
    const Planes mapped = planes_in(scratch, down_.inputs, width);
    map_rows(along_, given, down_.inputs, mapped);
    given = mapped;
    for (size_t row = 0; row < rows; ++row) make(row, width, adds, out[row]);
  } else {
    const Planes sums = planes_in(scratch, 2 * kRowsTogether, std::max(length, width));
    const Planes spare = sums.from_row(kRowsTogether);
    for (size_t first = 0; first < rows; first += kRowsTogether) {
      const size_t count = std::min(kRowsTogether, rows - first);
      for (size_t i = 0; i < count; ++i) make(first + i, length, false, sums[i]);
      map_rows(along_, sums, count, adds ? spare : out.from_row(first));
      for (size_t i = 0; adds && i < count; ++i)
        simd::Values(out[first + i], width) += simd::Values(spare[i], width);
    }
  }
}

}  // namespace dcrf
