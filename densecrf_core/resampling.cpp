#include "resampling.hpp"

#include <cmath>

#include "simd.hpp"

namespace dcrf {
namespace {

constexpr size_t kBytesAhead = 8192, kRowsTogether = 8;

struct WeightedRow {
  const float* values;
  float weight;
};

// Fills `out` from `first` on, W values at a time, and returns where it stopped.
template <int W>
size_t sum_rows_from(size_t first, const std::vector<WeightedRow>& rows, size_t length,
                     float* out) {
  for (; first + W <= length; first += W) {
    simd::Row<W> sum = simd::Row<W>::zero();
    for (const WeightedRow& row : rows) {
      const float* values = row.values + first;
      // Several rows at once are too much for the CPU's own prefetching.
      const auto coming = reinterpret_cast<std::uintptr_t>(values) + kBytesAhead;
      for (int line = 0; line < W / 16; ++line)
        simd::prefetch(reinterpret_cast<const char*>(coming + 64 * line));
      sum = sum.plus(row.weight, simd::Row<W>::load(values));
    }
    sum.store(out + first);
  }
  return first;
}

// `out` may be one of the rows.
DCRF_FLATTEN void sum_rows(const std::vector<WeightedRow>& rows, size_t length, float* out) {
  const size_t most = sum_rows_from<4 * simd::kLanes>(0, rows, length, out);
  sum_rows_from<1>(sum_rows_from<4>(most, rows, length, out), rows, length, out);
}

void halve(const float* __restrict row, size_t outputs, float* __restrict out) {
  for (size_t i = 0; i < outputs; ++i) out[i] = 0.5f * (row[2 * i] + row[2 * i + 1]);
}

void spread_halves(const float* __restrict row, size_t outputs, float* __restrict out) {
  out[outputs - 1] = 0;  // An odd last one has no pair.
  for (size_t i = 0; i < outputs / 2; ++i) out[2 * i] = out[2 * i + 1] = 0.5f * row[i];
}

// N rows share the reading of the map.
template <int N>
DCRF_FLATTEN void map_together(const AxisMap& map, ConstPlanes rows, Planes out) {
  const AxisMap::Source* source = map.sources.data();
  for (int i = 0, outputs = map.outputs(); i < outputs; ++i) {
    float sums[N] = {};
    for (const auto* end = map.sources.data() + map.starts[i + 1]; source < end; ++source)
      simd::unrolled<N>([&](int n) { sums[n] += source->weight * rows[n][source->index]; });
    simd::unrolled<N>([&](int n) { out[n][i] = sums[n]; });
  }
}

void map_rows(const AxisMap& map, ConstPlanes rows, size_t count, Planes out) {
  for (size_t row = 0; row < count; ++row) {
    if (map.form == AxisMap::Form::kHalving) {
      halve(rows[row], map.outputs(), out[row]);
    } else if (map.form == AxisMap::Form::kDoubling) {
      spread_halves(rows[row], map.outputs(), out[row]);
    } else if (row + kRowsTogether <= count) {
      map_together<kRowsTogether>(map, rows.from_row(row), out.from_row(row));
      row += kRowsTogether - 1;
    } else {
      map_together<1>(map, rows.from_row(row), out.from_row(row));
    }
  }
}

}  // namespace

AxisMap::AxisMap(int size, const std::vector<double>& places) : inputs(size), starts{0} {
  bool is_same = places.size() == size_t{1} * size, halves = places.size() == size_t{1} * size / 2;
  for (size_t i = 0; i < places.size(); ++i) {
    const double place = std::min(std::max(0.0, places[i]), size - 1.0);
    const int below = static_cast<int>(place);
    const auto part = static_cast<float>(place - below);
    sources.push_back({below, 1 - part});
    if (part > 0) sources.push_back({below + 1, part});
    starts.push_back(sources.size());
    is_same &= place == i;
    halves &= place == 2 * i + 0.5;
  }
  form = is_same ? Form::kSame : halves ? Form::kHalving : Form::kAny;
}

AxisMap AxisMap::transposed() const {
  AxisMap back;
  back.inputs = outputs();
  back.form = form == Form::kHalving ? Form::kDoubling : form;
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
    : z_(shape[0], places[0]), y_(shape[1], places[1]), x_(shape[2], places[2]) {
  if (transposed) z_ = z_.transposed(), y_ = y_.transposed(), x_ = x_.transposed();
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
  const size_t length = x_.inputs, width = x_.outputs();
  const size_t given_rows = inputs() / length, made_rows = outputs() / width;
  std::vector<WeightedRow> rows;
  const auto list_rows = [&](ConstPlanes from, size_t row) {
    const size_t z = row / y_.outputs(), y = row % y_.outputs();
    rows.clear();
    for (size_t i = z_.starts[z]; i < z_.starts[z + 1]; ++i) {
      for (size_t j = y_.starts[y]; j < y_.starts[y + 1]; ++j) {
        const AxisMap::Source slab = z_.sources[i], line = y_.sources[j];
        rows.push_back({from[size_t{1} * slab.index * y_.inputs + line.index],
                        factor * slab.weight * line.weight});
      }
    }
  };
  ConstPlanes given{values, length};
  const Planes out{result, width};

  // The step along the rows, if it is slow, goes to the side that has fewer of them.
  const bool maps_first = x_.form == AxisMap::Form::kAny && given_rows < made_rows;
  if (maps_first) {
    const Planes mapped = planes_in(scratch, given_rows, width);
    map_rows(x_, given, given_rows, mapped);
    given = mapped;
  }
  if (maps_first || x_.form == AxisMap::Form::kSame) {
    for (size_t row = 0; row < made_rows; ++row) {
      list_rows(given, row);
      if (adds) rows.push_back({out[row], 1});
      sum_rows(rows, width, out[row]);
    }
    return;
  }
  const Planes sums = planes_in(scratch, 2 * kRowsTogether, std::max(length, width));
  const Planes spare = sums.from_row(kRowsTogether);
  for (size_t first = 0; first < made_rows; first += kRowsTogether) {
    const size_t count = std::min(kRowsTogether, made_rows - first);
    for (size_t i = 0; i < count; ++i) list_rows(given, first + i), sum_rows(rows, length, sums[i]);
    map_rows(x_, sums, count, adds ? spare : out.from_row(first));
    for (size_t i = 0; adds && i < count; ++i)
      simd::Values(out[first + i], width) += simd::Values(spare[i], width);
  }
}

}  // namespace dcrf
