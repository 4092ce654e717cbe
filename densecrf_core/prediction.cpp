#include "prediction.hpp"

#include <limits>

#include "scores.hpp"

namespace dcrf {

ScoreArray::ScoreArray(const float* values, Shape shape, ScoreKind kind,
                       const SamplePositions& positions)
    : values_(values),
      shape_(shape),
      size_(size_t{1} * shape[0] * shape[1] * shape[2]),
      kind_(kind),
      positions_(positions),
      z_(positions[0], shape[0]),
      y_(positions[1], shape[1]),
      x_(positions[2], shape[2]) {
  for (int axis : {0, 1, 2}) {
    for (size_t i = 0; i < positions[axis].size(); ++i) is_on_points_ &= positions[axis][i] == i;
    is_on_points_ &= positions[axis].size() == static_cast<size_t>(shape[axis]);
  }
}

ScoreArray ScoreArray::at_cells(Shape steps) const {
  SamplePositions centres;
  for (int axis : {0, 1, 2}) {
    const std::vector<double>& along = positions_[axis];
    for (size_t first = 0; first < along.size(); first += steps[axis]) {
      const size_t count = std::min<size_t>(steps[axis], along.size() - first);
      centres[axis].push_back(std::accumulate(&along[first], &along[first] + count, 0.0) / count);
    }
  }
  return {values_, shape_, kind_, centres};
}

// One label's samples along x, at the height of a row of points.
const float* ScoreArray::row(int label, int z, int y, float* room, float* spare) const {
  const auto in_slice = [&](int k, float* out) {
    const float* slice = values_ + label * size_ + size_t{1} * k * shape_[1] * shape_[2];
    const float* lower = slice + size_t{1} * y_.lower[y] * shape_[2];
    if (y_.lower[y] == y_.upper[y]) return lower;
    blend(lower, lower + shape_[2], y_.upper_weight[y], shape_[2], out);
    return static_cast<const float*>(out);
  };
  const float* near = in_slice(z_.lower[z], room);
  if (z_.lower[z] == z_.upper[z]) return near;
  blend(near, in_slice(z_.upper[z], spare), z_.upper_weight[z], shape_[2], room);
  return room;
}

void ScoreArray::read_logits(int label, int z, int y, int begin, int end, float* __restrict out,
                             Planes room) const {
  const float* samples = row(label, z, y, room[0], room[1]);
  if (is_on_points_) std::copy(samples + begin, samples + end, out + begin);
  for (int x = begin; !is_on_points_ && x < end; ++x) {
    out[x] = mix(samples[x_.lower[x]], samples[x_.upper[x]], x_.upper_weight[x]);
  }
  convert_to_logits(kind_, out + begin, end - begin);
}

void ScoreArray::read_leads(const std::vector<float>& bias, int z, int y, float* __restrict out,
                            Planes room) const {
  using namespace simd;
  const int samples = shape_[2];
  float *best = room[2], *second = room[3], *leader = room[4];
  for (float* plane : {best, second}) std::fill_n(plane, samples + kLanes, kLowest);
  std::fill_n(leader, samples + kLanes, 0.0f);
  for (int label = 0; label < static_cast<int>(bias.size()); ++label) {
    const float* values = row(label, z, y, room[0], room[1]);
    for (int i = 0; i < samples; i += kLanes) {
      const Packet own =
          padd(load_first(values + i, std::min(kLanes, samples - i)), all(bias[label]));
      const Packet so_far = load(best + i), number = all(static_cast<float>(label));
      store(second + i, pmax(load(second + i), pmin(own, so_far)));
      store(leader + i, pselect(pcmp_lt(so_far, own), number, load(leader + i)));
      store(best + i, pmax(own, so_far));
    }
  }
  for (int i = 0; i < samples; i += kLanes) {
    const Packet lead = psub(as_logits(kind_, load(best + i)), as_logits(kind_, load(second + i)));
    store(best + i, pmin(lead, all(-kLowest)));
  }
  if (is_on_points_) std::copy_n(best, samples, out);
  for (size_t x = 0; !is_on_points_ && x < x_.lower.size(); ++x) {
    const int low = x_.lower[x], high = x_.upper[x];
    const float other = leader[low] == leader[high] ? best[high] : -best[high];
    out[x] = std::abs(mix(best[low], other, x_.upper_weight[x]));
  }
}

// Between two samples the scores are straight lines, so a label that wins at both wins throughout.
void ScoreArray::find_winners(const std::vector<float>& bias, const std::uint8_t* mask,
                              std::uint16_t* winners, Runtime runtime) const {
  using namespace simd;
  constexpr float kImpossible = -std::numeric_limits<float>::infinity();
  const auto count = [](const AxisSamples& axis) { return static_cast<int>(axis.lower.size()); };
  const Shape points = {count(z_), count(y_), count(x_)};
  const int labels = static_cast<int>(bias.size()), samples = shape_[2], width = points[2];
  std::vector<int> cuts;  // The points from one cut to the next lie between the same samples.
  for (int x = 0; x < width; ++x) {
    if (!x || x_.lower[x] != x_.lower[x - 1] || x_.upper[x] != x_.upper[x - 1]) cuts.push_back(x);
  }
  cuts.push_back(width);

  Team team(runtime, size_t{1} * points[0] * points[1] * width);
  const WorkerPlanes scratch(team.size(), is_on_points_ ? 2 : labels + 3, samples);
  std::vector<std::vector<const float*>> all_rows(team.size(), std::vector<const float*>(labels));
  std::vector<std::vector<int>> all_rivals(team.size());
  for_each_row(team, points, [&](int z, int y, int worker) {
    const Planes room = scratch[worker];
    float* __restrict best = room[0], * __restrict leader = room[1];
    std::vector<const float*>& rows = all_rows[worker];
    std::fill_n(best, samples, kImpossible);
    std::fill_n(leader, samples, float{kNoLabel});
    for (int label = 0; label < labels; ++label) {
      const float* values = rows[label] = is_on_points_
                                              ? row(label, z, y, nullptr, nullptr)
                                              : row(label, z, y, room[3 + label], room[2]);
      const float offset = bias[label], number = static_cast<float>(label);
      int i = 0;
      for (; i + kLanes <= samples; i += kLanes) {
        const Packet value = padd(load(values + i), all(offset)), so_far = load(best + i);
        store(leader + i, pselect(pcmp_lt(so_far, value), all(number), load(leader + i)));
        store(best + i, pmax(value, so_far));
      }
      for (; i < samples; ++i) {
        if (values[i] + offset > best[i]) best[i] = values[i] + offset, leader[i] = number;
      }
    }

    const size_t start = (size_t{1} * z * points[1] + y) * width;
    std::uint16_t* out = winners + start;
    if (is_on_points_) copy_run(leader, width, out);
    for (size_t cut = 0; !is_on_points_ && cut + 1 < cuts.size(); ++cut) {
      const int first = cuts[cut], end = cuts[cut + 1];
      const int low = x_.lower[first], high = x_.upper[first];
      const int left = static_cast<int>(leader[low]), right = static_cast<int>(leader[high]);
      const bool is_open = left != right && std::max(left, right) != kNoLabel;
      std::fill(out + first, out + end, left == right ? left : kNoLabel);
      if (!is_open) continue;
      const auto value = [&](int label, int at) { return rows[label][at] + bias[label]; };
      std::vector<int>& rivals = all_rivals[worker];
      rivals.clear();
      for (int label = 0; label < labels; ++label) {
        if (value(label, low) >= value(right, low) && value(label, high) >= value(left, high)) {
          rivals.push_back(label);
        }
      }
      for (int x = first; x < end; ++x) {
        float most = kImpossible;
        for (int label : rivals) {
          const float own = mix(value(label, low), value(label, high), x_.upper_weight[x]);
          if (own > most) most = own, out[x] = static_cast<std::uint16_t>(label);
        }
      }
    }
    std::uint16_t highest = 0;
    for (int x = 0; x < width; ++x) highest = std::max(highest, out[x]);
    for (int x = 0; mask && x < width; ++x) {
      if (mask[start + x] && out[x] == kNoLabel) throw BadScores();
      if (!mask[start + x]) out[x] = kNoLabel;
    }
    if (!mask && highest == kNoLabel) throw BadScores();
  });
}

std::vector<Box> find_territories(const Prediction& prediction) {
  const Shape shape = prediction.shape;
  std::vector<Box> boxes(prediction.labels(), Box{shape, {}});
  for (int z = 0; z < shape[0]; ++z) {
    for (int y = 0; y < shape[1]; ++y) {
      for_each_run(prediction.winners + prediction.index(z, y, 0), shape[2],
                   [&](int label, int begin, int end) {
                     boxes.at(label).include({{z, y, begin}, {z + 1, y + 1, end}});
                   });
    }
  }
  return boxes;
}

}  // namespace dcrf
