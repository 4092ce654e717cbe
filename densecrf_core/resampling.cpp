#include "resampling.hpp"

#include <cmath>

#include "simd.hpp"

namespace dcrf {
namespace {

constexpr size_t kBytesAhead = 8192;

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

void map_row(const AxisMap& map, const float* __restrict row, float* __restrict out) {
  const size_t inputs = map.inputs, outputs = map.outputs();
  if (map.form == AxisMap::Form::kHalving) {
    for (size_t i = 0; i < outputs; ++i) out[i] = 0.5f * (row[2 * i] + row[2 * i + 1]);
  } else if (map.form == AxisMap::Form::kDoubling) {
    out[outputs - 1] = 0;  // An odd last one has no pair.
    for (size_t i = 0; i < inputs; ++i) out[2 * i] = out[2 * i + 1] = 0.5f * row[i];
  } else {
    const AxisMap::Source* sources = map.sources.data();
    const size_t* starts = map.starts.data();
    for (size_t i = 0; i < outputs; ++i) {
      float sum = 0;
      for (size_t s = starts[i]; s < starts[i + 1]; ++s)
        sum += sources[s].weight * row[sources[s].index];
      out[i] = sum;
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

void Resampling::apply_to_one(const float* values, float factor, bool adds, float* out,
                              Buffer<float>& scratch) const {
  const size_t count = size_t{1} * z_.inputs * y_.inputs, width = x_.outputs();
  ConstPlanes given{values, size_t{1} * x_.inputs};
  bool are_mapped = x_.form == AxisMap::Form::kSame;
  // The slow step goes to the side that has fewer rows.
  if (x_.form == AxisMap::Form::kAny && count * width < outputs()) {
    const Planes mapped = planes_in(scratch, count, width);
    for (size_t row = 0; row < count; ++row) map_row(x_, given[row], mapped[row]);
    given = mapped, are_mapped = true;
  }
  std::vector<float> sum(x_.inputs), spare(width);
  std::vector<WeightedRow> rows;
  for (int z = 0; z < z_.outputs(); ++z) {
    for (int y = 0; y < y_.outputs(); ++y, out += width) {
      rows.clear();
      for (size_t i = z_.starts[z]; i < z_.starts[z + 1]; ++i) {
        for (size_t j = y_.starts[y]; j < y_.starts[y + 1]; ++j) {
          const AxisMap::Source slab = z_.sources[i], line = y_.sources[j];
          rows.push_back({given[size_t{1} * slab.index * y_.inputs + line.index],
                          factor * slab.weight * line.weight});
        }
      }
      if (!are_mapped) {
        sum_rows(rows, sum.size(), sum.data());
        map_row(x_, sum.data(), adds ? spare.data() : out);
        if (!adds) continue;
        rows.assign(1, {spare.data(), 1});
      }
      if (adds) rows.push_back({out, 1});
      sum_rows(rows, width, out);
    }
  }
}

}  // namespace dcrf
