#include "shares.hpp"

#include "prediction.hpp"

namespace dcrf {
namespace {

using namespace simd;

int reach_of(float radius, int size) {
  return static_cast<int>(std::clamp(std::ceil(radius) - 1, 0.0f, size - 1.0f));
}

struct Taps {
  Taps(float radius, int size) : reach(reach_of(radius, size)) {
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
      const auto tap = [&](int k) { return Values::load(in + x + k * stride); };
      Values even = tap(0) * weights[0], odd = Values::zero();  // Two, to hide their latency.
      int k = 1;
      for (; k + 1 < count; k += 2) {
        odd = odd.plus(weights[k], tap(k));
        even = even.plus(weights[k + 1], tap(k + 1));
      }
      if (k < count) odd = odd.plus(weights[k], tap(k));
      (even + odd).store(out + x);
    }
  };
  sum(Constant<32>());
  sum(Constant<16>());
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

// Each plane is taken as one line, so a flag also spills from the end of a row into the next.
GroupFlags GroupFlags::grown(const Radii& radii) const {
  GroupFlags grown = *this;
  std::vector<std::uint8_t> before(size_);
  const size_t strides[] = {size_t{1} * shape_[1] * across_, size_t{1} * across_, 1};
  for (std::uint8_t* flags = grown.flags_.data(); flags != grown.flags_.data() + flags_.size();
       flags += size_) {
    for (int axis : {0, 1, 2}) {
      int reach = reach_of(radii[axis], shape_[axis]);
      if (axis == 2) reach = std::min((reach + kFlagCells - 1) / kFlagCells, across_ - 1);
      for (int done = 0, more; (more = std::min(reach - done, done + 1)) > 0; done += more) {
        const auto add = [count = size_ - more * strides[axis]](const std::uint8_t* __restrict from,
                                                                std::uint8_t* __restrict to) {
          for (size_t i = 0; i < count; ++i) to[i] |= from[i];
        };
        std::copy_n(flags, size_, before.begin());
        add(before.data(), flags + more * strides[axis]);
        add(before.data() + more * strides[axis], flags);
      }
    }
  }
  return grown;
}

GroupFlags GroupFlags::overlaps() const {
  GroupFlags twice(Cells(shape_, {1, 1, 1}), 1);
  std::vector<std::uint8_t> seen(size_);
  for (size_t first = 0, size = size_; first < flags_.size(); first += size) {
    const std::uint8_t* __restrict own = &flags_[first];
    std::uint8_t* __restrict once = seen.data(), * __restrict again = twice.flags_.data();
    for (size_t i = 0; i < size; ++i) again[i] |= once[i] & own[i], once[i] |= own[i];
  }
  return twice;
}

void find_shares(const Cells& cells, ConstPlanes counts, int columns, const GroupFlags& present,
                 const GroupFlags& wanted, const Radii& radii, Planes shares, Team& team) {
  const Shape shape = cells.shape;
  const int across = shape[2];
  const Taps deep(radii[0], shape[0]), high(radii[1], shape[1]), wide(radii[2], across);
  // Each pass is needed only where it has something to smooth, and the next one will look.
  const GroupFlags after_z = present.grown({radii[0], 0, 0});
  const GroupFlags after_y = after_z.grown({0, radii[1], 0});
  const GroupFlags after_x = after_y.grown({0, 0, radii[2]});
  const GroupFlags for_x = wanted.grown({0, 0, radii[2]});
  const Buffer<float> stacks(deep.reach ? columns * cells.size : 0);
  if (deep.reach) {
    const GroupFlags for_y = for_x.grown({0, radii[1], 0});
    for_each_row(team, shape, [&](int z, int y, int) {
      const size_t start = cells.index(z, y, 0);
      for (int c = 0; c < columns; ++c) {
        float* out = &stacks[c * cells.size + start];
        std::fill_n(out, across, 0.0f);
        for_y.each_span(for_y.row(0, z, y), after_z.row(c, z, y), [&](int begin, int end) {
          smooth_across(counts[c] + start + begin, cells.index(1, 0, 0), deep, z, shape[0],
                        end - begin, out + begin);
        });
      }
    });
    counts = {stacks.data(), cells.size};
  }
  const WorkerPlanes scratch(team.size(), 2, across + 2 * wide.reach);
  for_each_row(team, shape, [&](int z, int y, int worker) {
    const size_t start = cells.index(z, y, 0);
    const std::uint8_t* is_wanted = wanted.row(0, z, y);
    int first = across, last = 0;
    wanted.each_span(is_wanted, is_wanted,
                     [&](int begin, int end) { first = std::min(first, begin), last = end; });
    if (first >= last) return;
    float *padded = scratch[worker][0], *line = padded + wide.reach, *total = scratch[worker][1];
    std::fill(total + first, total + last, 1e-30f);
    for (int c = 0; c < columns; ++c) {
      float* out = shares[c] + start;
      std::fill(out + first, out + last, 0.0f);
      bool is_here = false;
      for_x.each_span(for_x.row(0, z, y), after_y.row(c, z, y), [&](int begin, int end) {
        if (!std::exchange(is_here, true))
          std::fill(padded + first, line + last + wide.reach, 0.0f);
        smooth_across(counts[c] + start + begin, across, high, y, shape[1], end - begin,
                      line + begin);
      });
      if (!is_here) continue;
      wanted.each_span(is_wanted, after_x.row(c, z, y), [&](int begin, int end) {
        weighted_sum(padded + begin, 1, wide.weights.data(), 2 * wide.reach + 1, end - begin,
                     out + begin);
        for (int x = begin; x < end; ++x) total[x] += out[x];
      });
    }
    for (int c = 0; c < columns; ++c) {
      wanted.each_span(is_wanted, after_x.row(c, z, y), [&](int begin, int end) {
        for (int x = begin; x < end; ++x) shares[c][start + x] /= total[x];
      });
    }
    if (columns > kManyLabels) team.checkpoint(worker);
  });
}

}  // namespace dcrf
