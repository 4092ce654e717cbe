#include "prediction.hpp"

#include <limits>

#include "scores.hpp"

namespace dcrf {

using namespace simd;

// For a number or a packet, with a share that is either.
template <class Value, class Part>
static EIGEN_ALWAYS_INLINE Value mixed(const Value& lower, const Value& upper, const Part& part) {
  if constexpr (std::is_same_v<Value, Part>) {
    return padd(pmul(psub(pset1<Value>(1), part), lower), pmul(part, upper));
  } else {
    return mixed(lower, upper, all(part));
  }
}

static SamplePositions or_own(SamplePositions positions, Shape shape) {
  for (int axis : {0, 1, 2}) {
    if (!positions[axis].empty()) continue;
    positions[axis].resize(shape[axis]);
    std::iota(positions[axis].begin(), positions[axis].end(), 0);
  }
  return positions;
}

ScoreArray::ScoreArray(const float* values, Shape shape, ScoreKind kind, SamplePositions positions)
    : values_(values),
      shape_(shape),
      size_(size_t{1} * shape[0] * shape[1] * shape[2]),
      kind_(kind),
      positions_(or_own(std::move(positions), shape)),
      z_(positions_[0], shape[0]),
      y_(positions_[1], shape[1]),
      x_(positions_[2], shape[2]) {
  for (int axis : {0, 1, 2}) {
    for (size_t i = 0; i < positions_[axis].size(); ++i) is_on_points_ &= positions_[axis][i] == i;
    is_on_points_ &= positions_[axis].size() == static_cast<size_t>(shape[axis]);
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

// The labels' samples along x, at the height of a row of points.
class ScoreArray::SampleRow {
 public:
  SampleRow(const ScoreArray& scores, int z, int y)
      : size_(scores.size_),
        samples_(scores.shape_[2]),
        down_((scores.y_.upper[y] - scores.y_.lower[y]) * size_t{1} * samples_),
        deeper_((scores.z_.upper[z] - scores.z_.lower[z]) * size_t{1} * scores.shape_[1] *
                samples_),
        first_(scores.values_ +
               (size_t{1} * scores.z_.lower[z] * scores.shape_[1] + scores.y_.lower[y]) * samples_),
        y_weight_(scores.y_.upper_weight[y]),
        z_weight_(scores.z_.upper_weight[z]) {}

  float at(int label, int sample) const {
    return blended(label, sample, [](const float* value) { return *value; });
  }

  // Calls visit(first sample, read) for packets that cover some samples, and may overlap.
  template <class Visit>
  DCRF_FLATTEN void each_packet(int first, int last, const Visit& visit) const {
    const auto cover = [&](int sample, auto get) {
      visit(sample, [&](int label) { return blended(label, sample, get); });
    };
    if (samples_ < kLanes)
      return cover(0, [&](const float* at) { return load_first(at, samples_); });
    for (int i = first; i <= last; i += kLanes) {
      cover(std::min(i, samples_ - kLanes), [](const float* at) { return load(at); });
    }
  }

 private:
  template <class Get>
  std::invoke_result_t<Get, const float*> blended(int label, int sample, Get get) const {
    const auto in_slice = [&](const float* at) {
      return down_ ? mixed(get(at), get(at + down_), y_weight_) : get(at);
    };
    const float* at = first_ + label * size_ + sample;
    return deeper_ ? mixed(in_slice(at), in_slice(at + deeper_), z_weight_) : in_slice(at);
  }

  size_t size_;
  int samples_;
  size_t down_, deeper_;
  const float* first_;
  float y_weight_, z_weight_;
};

void ScoreArray::read_logits(int label, int z, int y, int begin, int end, float* __restrict out,
                             Planes room) const {
  float* samples = room[0];
  SampleRow(*this, z, y).each_packet(x_.lower[begin], x_.upper[end - 1], [&](int i, auto read) {
    store(samples + i, read(label));
  });
  x_.widen(samples, begin, end - begin, out + begin);
  convert_to_logits(kind_, out + begin, end - begin);
}

void ScoreArray::read_leads(const std::vector<float>& bias, int z, int y, int begin, int end,
                            float* __restrict out, Planes room) const {
  float *leads = room[0], *leaders = room[1];
  SampleRow(*this, z, y).each_packet(x_.lower[begin], x_.upper[end - 1], [&](int i, auto read) {
    Packet best = all(kLowest), second = best, leader = all(0), number = all(0);
    for (int label = 0; label < static_cast<int>(bias.size()); ++label) {
      const Packet own = padd(read(label), all(bias[label]));
      second = pmax(second, pmin(own, best));
      leader = pselect(pcmp_lt(best, own), number, leader);
      best = pmax(own, best);
      number = padd(number, all(1));
    }
    store(leads + i, pmin(psub(as_logits(kind_, best), as_logits(kind_, second)), all(-kLowest)));
    store(leaders + i, leader);
  });
  if (is_on_points_) return static_cast<void>(std::copy(leads + begin, leads + end, out + begin));
  for (int x = begin; x < end; ++x) {
    const int low = x_.lower[x], high = x_.upper[x];
    const float other = leaders[low] == leaders[high] ? leads[high] : -leads[high];
    out[x] = std::abs(mix(leads[low], other, x_.upper_weight[x]));
  }
}

// Between two samples the scores are straight lines, so a label that wins at both wins throughout.
void ScoreArray::find_winners(const std::vector<float>& bias, const std::uint8_t* mask,
                              std::uint16_t* winners, Runtime runtime) const {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto count = [](const AxisSamples& axis) { return static_cast<int>(axis.lower.size()); };
  const Shape points = {count(z_), count(y_), count(x_)};
  const int labels = static_cast<int>(bias.size()), samples = shape_[2], width = points[2];
  // Per sample, the first point that lies at it or beyond, and the first that lies beyond.
  std::vector<int> from(samples + 1, width), past(from);
  for (int x = width; x-- > 0;) from[x_.lower[x]] = past[std::max(x_.upper[x] - 1, 0)] = x;
  past[0] =
      static_cast<int>(std::upper_bound(x_.upper.begin(), x_.upper.end(), 0) - x_.upper.begin());
  for (int i = samples; i-- > 0;) {
    from[i] = std::min(from[i], from[i + 1]), past[i] = std::min(past[i], past[i + 1]);
  }

  Team team(runtime, size_t{1} * points[0] * points[1] * width);
  // Interpolation may pass over a bad value.
  const size_t values = is_on_points_ ? 0 : labels * size_, per_task = 1 << 16;
  team.run((values + per_task - 1) / per_task, [&](size_t task, int) {
    const float *first = values_ + task * per_task,
                *end = values_ + std::min(values, (task + 1) * per_task);
    int is_bad = 0;
    for (; first < end; ++first) is_bad |= !(*first < kInfinity);
    if (is_bad) throw BadScores();
  });
  struct Rival {
    int label;
    float low, high;
  };
  const WorkerPlanes scratch(team.size(), 2, samples);
  const Buffer<Rival> all_rivals(team.size() * (labels + size_t{kLanes}));
  for_each_row(team, points, [&](int z, int y, int worker) {
    const SampleRow row(*this, z, y);
    const size_t start = (size_t{1} * z * points[1] + y) * width;
    float* numbers = scratch[worker][0];
    std::uint16_t* out = winners + start;
    Packet is_good = pcmp_eq(all(0), all(0));
    row.each_packet(0, samples - 1, [&](int i, auto read) {
      Packet best = all(-kInfinity), leader = all(kNoLabel), number = all(0);
      for (int label = 0; label < labels; ++label, number = padd(number, all(1))) {
        const Packet stored = read(label), own = padd(stored, all(bias[label]));
        is_good = pand(is_good, pcmp_lt(stored, all(kInfinity)));
        leader = pselect(pcmp_lt(best, own), number, leader);
        best = pmax(own, best);
      }
      store(numbers + i, leader);
    });
    if (is_on_points_ && Eigen::internal::predux(pand(is_good, all(1))) < kLanes) throw BadScores();
    std::uint16_t* leaders =
        is_on_points_ ? out : reinterpret_cast<std::uint16_t*>(scratch[worker][1]);
    copy_run(numbers, samples, leaders);

    for (int first = 0, last; !is_on_points_ && first < samples; first = last + 1) {
      last = next_difference(leaders, leaders + 1, first, samples - 1);
      const int left = leaders[last], begin = past[last], end = from[last + 1];
      std::fill(out + from[first], out + begin, static_cast<std::uint16_t>(left));
      std::fill(out + begin, out + end, kNoLabel);
      if (begin == end || std::max<int>(left, leaders[last + 1]) == kNoLabel) continue;
      const auto value = [&](int label, int side) {
        return row.at(label, last + side) + bias[label];
      };
      const float least_low = value(leaders[last + 1], 0), least_high = value(left, 1);
      Rival *rivals = &all_rivals[worker * (labels + size_t{kLanes})], *held = rivals;
      for (int label = 0; label < labels; ++label) {
        *held = {label, value(label, 0), value(label, 1)};
        held += (held->low >= least_low) & (held->high >= least_high);
      }
      for (int x = begin; x < end; ++x) {
        float most = -kInfinity;
        for (const Rival* rival = rivals; rival != held; ++rival) {
          const float own = mix(rival->low, rival->high, x_.upper_weight[x]);
          if (own > most) most = own, out[x] = static_cast<std::uint16_t>(rival->label);
        }
      }
    }
    std::uint16_t is_bad = 0;
    for (int x = 0; !mask && x < width; ++x) is_bad |= out[x] == kNoLabel;
    for (int x = 0; mask && x < width; ++x) {
      is_bad |= (out[x] == kNoLabel) & (mask[start + x] != 0);
      out[x] = mask[start + x] ? out[x] : kNoLabel;
    }
    if (is_bad) throw BadScores();
  });
}

ScoreArray::Probe::Probe(const ScoreArray& scores, Shape corner, const int (*offsets)[kLanes],
                         const Shape* span)
    : scores_(scores), is_one_box_(span), is_deep_(scores.shape_[0] > 1) {
  const AxisSamples* axes[] = {&scores.z_, &scores.y_, &scores.x_};
  const size_t strides[] = {size_t{1} * scores.shape_[1] * scores.shape_[2],
                            size_t{1} * scores.shape_[2], 1};
  for (int a = 0; span && a < 3; ++a) {
    const int *lower = &axes[a]->lower[corner[a]], *upper = &axes[a]->upper[corner[a]];
    is_one_box_ &= lower[0] == lower[(*span)[a]] && upper[0] == upper[(*span)[a]];
    starts_[a][0][0] = lower[0] * strides[a], starts_[a][1][0] = upper[0] * strides[a];
  }
  for (int a = !is_deep_; a < 3; ++a) {
    const int *lower = &axes[a]->lower[corner[a]], *upper = &axes[a]->upper[corner[a]];
    const float* weights = &axes[a]->upper_weight[corner[a]];
    weights_[a] = each_lane([&](int i) { return weights[offsets[a][i]]; });
    for (int i = 0; !is_one_box_ && i < kLanes; ++i) {
      starts_[a][0][i] = lower[offsets[a][i]] * strides[a];
      starts_[a][1][i] = upper[offsets[a][i]] * strides[a];
    }
  }
}

DCRF_FLATTEN Packet ScoreArray::Probe::logits(int label) const {
  const float* values = scores_.values_ + label * scores_.size_;
  const auto sample = [&](int z, int y, int x) {
    if (is_one_box_) return all(values[starts_[0][z][0] + starts_[1][y][0] + starts_[2][x][0]]);
    return each_lane([&](int i) {
      return values[(is_deep_ ? starts_[0][z][i] : 0) + starts_[1][y][i] + starts_[2][x][i]];
    });
  };
  if (scores_.is_on_points_) return as_logits(scores_.kind_, sample(0, 0, 0));
  const auto in_slice = [&](int z) {
    const auto in_column = [&](int x) {
      return mixed(sample(z, 0, x), sample(z, 1, x), weights_[1]);
    };
    return mixed(in_column(0), in_column(1), weights_[2]);
  };
  return as_logits(scores_.kind_,
                   is_deep_ ? mixed(in_slice(0), in_slice(1), weights_[0]) : in_slice(0));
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
