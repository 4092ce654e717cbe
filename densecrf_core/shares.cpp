#include "shares.hpp"

#include "prediction.hpp"

namespace dcrf {
namespace {

using namespace simd;

struct Taps {
  Taps(float radius, int size)
      : reach(static_cast<int>(std::clamp(std::ceil(radius) - 1, 0.0f, size - 1.0f))) {
    for (int d = -reach; d <= reach; ++d) {
      const float near = d ? 1 - d / radius * (d / radius) : 1;
      weights.push_back(near * near);
    }
  }

  int reach;
  std::vector<float> weights;
};

// out[x] is the sum of weights[k] * in[x + k * stride].
void weighted_sum(const float* in, size_t stride, const float* weights, int count, int length,
                  float* out) {
  int x = 0;
  const auto sum = [&](auto width) {
    using Values = Row<width()>;
    for (; x + width() <= length; x += width()) {
      Values total = Values::zero();
      for (int k = 0; k < count; ++k)
        total = total + Values::load(in + x + k * stride) * weights[k];
      total.store(out + x);
    }
  };
  sum(Constant<32>());
  sum(Constant<8>());
  sum(Constant<1>());
}

// The same for the taps that lie within an axis, around `place`.
void smooth_across(const float* centre, size_t stride, const Taps& taps, int place, int size,
                   int length, float* out) {
  const int before = std::min(taps.reach, place), after = std::min(taps.reach, size - 1 - place);
  weighted_sum(centre - before * stride, stride, &taps.weights[taps.reach - before],
               before + 1 + after, length, out);
}

}  // namespace

void find_shares(const Cells& cells, ConstPlanes counts, int columns, std::array<float, 3> radii,
                 Planes shares, Team& team) {
  const Shape shape = cells.shape;
  const int across = shape[2];
  const Taps deep(radii[0], shape[0]), high(radii[1], shape[1]), wide(radii[2], across);
  const Buffer<float> stacks(deep.reach ? columns * cells.size : 0);
  if (deep.reach) {
    for_each_row(team, shape, [&](int z, int y, int) {
      const size_t start = cells.index(z, y, 0);
      for (int c = 0; c < columns; ++c) {
        smooth_across(counts[c] + start, cells.index(1, 0, 0), deep, z, shape[0], across,
                      &stacks[c * cells.size + start]);
      }
    });
    counts = {stacks.data(), cells.size};
  }
  const WorkerPlanes scratch(team.size(), 2, across + 2 * wide.reach);
  for_each_row(team, shape, [&](int z, int y, int worker) {
    const size_t start = cells.index(z, y, 0);
    float *padded = scratch[worker][0], *line = padded + wide.reach;
    std::fill_n(padded, across + 2 * wide.reach, 0.0f);
    Values total(scratch[worker][1], across);
    total = 1e-30f;
    for (int c = 0; c < columns; ++c) {
      smooth_across(counts[c] + start, across, high, y, shape[1], across, line);
      int first = 0, end = across;  // Most labels are absent from most of a row.
      while (first < end && line[first] == 0) ++first;
      while (first < end && line[end - 1] == 0) --end;
      float* out = shares[c] + start;
      std::fill_n(out, across, 0.0f);
      if (first == end) continue;
      first = std::max(first - wide.reach, 0), end = std::min(end + wide.reach, across);
      weighted_sum(padded + first, 1, wide.weights.data(), 2 * wide.reach + 1, end - first,
                   out + first);
      total += Values(out, across);
    }
    for (int c = 0; c < columns; ++c) Values(shares[c] + start, across) /= total;
    if (columns > kManyLabels) team.checkpoint(worker);
  });
}

}  // namespace dcrf
