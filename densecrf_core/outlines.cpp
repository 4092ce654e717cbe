#include "outlines.hpp"

#include "nesting.hpp"
#include "ranks.hpp"

namespace dcrf {
namespace {

constexpr int kPlacesPerTask = 64;
constexpr int kPlacesPerSlope = 3;
// Padding has exact outlines and no noise, and must not outvote the picture within it.
constexpr float kFlatWeight = 0.02f;
// What lasts a single slice of a volume is speckle too, as when a video's labels flicker.
// Membranes between small cells give up to this much of it.
constexpr double kTrueSheets = 0.2;
constexpr int kUsualRung = 4;

constexpr std::array<int, kRungs> kOffsets = [] {
  std::array<int, kRungs> offsets = {};
  for (int rung = 0; rung < kRungs; ++rung) offsets[rung] = rung_offset(rung);
  return offsets;
}();

using Colour = Eigen::Array<float, kMostBands, 1>;

struct Sums {
  std::array<double, kRungs> contrasts = {};
  double weight = 0, short_change = 0, long_change = 0, speckle = 0, sheets = 0;
};

struct Lead {
  float slope, heights[2];
};

struct Crossing {
  Shape before;
  int axis;
  size_t point, stride;  // The index of `before`, and the step to the point after it.

  size_t index(int side, int rung) const {
    return side ? point + (1 + kOffsets[rung]) * stride : point - kOffsets[rung] * stride;
  }
  Shape at(int side, int rung) const {
    Shape place = before;
    place[axis] += side ? 1 + kOffsets[rung] : -kOffsets[rung];
    return place;
  }
};

// The same place is always drawn or passed over, so a small change alters few samples.
double lot_of(size_t point, int axis) {
  std::uint64_t bits = (3 * point + axis + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93;
  return static_cast<std::uint32_t>(bits >> 32) * 0x1p-32;
}

class Tracer {
 public:
  Tracer(const Prediction& prediction, const Channels& channels, Shape axes)
      : prediction_(prediction),
        channels_(channels),
        axes_(axes),
        points_(prediction.points()),
        is_rgb_(channels.are_bytes && channels.count == 3 && channels.channel_stride == 1 &&
                channels.point_stride == 3) {}

  // Calls visit(row, next row, length, z, y, axis) for each pair of rows that an outline may part.
  template <class Visit>
  void each_pair(const Visit& visit) const {
    const Shape shape = prediction_.shape;
    for (int z = 0; z < shape[0]; ++z) {
      for (int y = 0; y < shape[1]; ++y) {
        const auto row = [&](int k, int j) {
          return prediction_.winners + prediction_.index(k, j, 0);
        };
        if (axes_[0] && z + 1 < shape[0]) visit(row(z, y), row(z + 1, y), shape[2], z, y, 0);
        if (axes_[1] && y + 1 < shape[1]) visit(row(z, y), row(z, y + 1), shape[2], z, y, 1);
        if (axes_[2]) visit(row(z, y), row(z, y) + 1, shape[2] - 1, z, y, 2);
      }
    }
  }

  size_t index(Shape point) const { return prediction_.index(point[0], point[1], point[2]); }

  // How many rungs of a side have its winner.
  int depth(const Crossing& crossing, int side, int most = kRungs) const {
    const int place = crossing.before[crossing.axis];
    const int room = side ? prediction_.shape[crossing.axis] - place - 2 : place;
    const std::uint16_t *winners = prediction_.winners, label = winners[crossing.index(side, 0)];
    int rung = 1;
    while (rung < most && kOffsets[rung] <= room && winners[crossing.index(side, rung)] == label)
      ++rung;
    return rung;
  }

  // Many channels are summed into a few bands.
  EIGEN_ALWAYS_INLINE Colour colour(size_t at) const {
    const int count = channels_.count;
    const auto few = [&](auto* first) -> Colour {
      const auto channel = [&](int c) -> float {
        return c < count ? first[c * channels_.channel_stride] : 0;
      };
      return {channel(0), channel(1), channel(2), channel(3)};
    };
    if (is_rgb_ && at + 1 < points_) {  // One load, with the next point's red as a spare lane.
      const std::uint8_t* bytes = channels_.of<std::uint8_t>(0, at);
      std::int32_t whole[kMostBands];
      for (int c = 0; c < kMostBands; ++c) whole[c] = bytes[c];
      return Eigen::Map<Eigen::Array4i>(whole).cast<float>() * Colour(1, 1, 1, 0);
    }
    if (count <= kMostBands) {
      return channels_.are_bytes ? few(channels_.of<std::uint8_t>(0, at))
                                 : few(channels_.of<float>(0, at));
    }
    Colour bands = Colour::Zero();
    for (int c = 0; c < count; ++c) bands[c * kMostBands / count] += channels_.at(c, at);
    return bands;
  }

  // Whether at most one point that touches this one has its winner. In a line, two do.
  bool is_lone(Shape point) const {
    Box box;
    for (int axis : {0, 1, 2}) {
      box.begin[axis] = std::max(point[axis] - axes_[axis], 0);
      box.end[axis] = std::min(point[axis] + axes_[axis] + 1, prediction_.shape[axis]);
    }
    const std::uint16_t own = prediction_.winners[index(point)];
    std::ptrdiff_t same = 0;
    for (int z = box.begin[0]; z < box.end[0]; ++z) {
      for (int y = box.begin[1]; y < box.end[1]; ++y) {
        const std::uint16_t* row = prediction_.winners + index({z, y, 0});
        same += std::count(row + box.begin[2], row + box.end[2], own);
      }
    }
    return same <= 2;
  }

  // Whether the array goes on beyond a side's first point.
  bool is_inside(const Crossing& crossing, int side) const {
    const int place = crossing.at(side, 1)[crossing.axis];
    return place >= 0 && place < prediction_.shape[crossing.axis];
  }

  // Returns the place's weight.
  float add_contrasts(const Crossing& crossing, const Colour& scale, Sums& sums) const {
    const int depths[] = {depth(crossing, 0), depth(crossing, 1)};
    const int shallow = std::min(depths[0], depths[1]);
    Colour colours[2][kRungs];
    bool is_flat = false;
    for (int side : {0, 1}) {
      const int count = std::min(depths[side], shallow + 3);
      for (int k = 0; k < count; ++k) colours[side][k] = colour(crossing.index(side, k)) * scale;
      bool is_same = count > 2;
      for (int k = 1; is_same && k < std::min(count, kUsualRung + 2); ++k) {
        is_same = (colours[side][k] == colours[side][0]).all();
      }
      is_flat |= is_same;
    }
    const float weight = is_flat ? kFlatWeight : 1;
    for (int k = 0; k < shallow; ++k) {
      const float across = (colours[0][k] - colours[1][k]).abs().sum();
      const int outer = k ? k + 3 : 1;
      float total = 0;
      int sides = 0;
      for (int side : {0, 1}) {
        if (outer >= depths[side]) continue;
        float beside = (colours[side][k] - colours[side][outer]).abs().sum();
        // In an image that was enlarged by repeating its pixels, the next pixel lies further out.
        for (int next = outer + 1; beside == 0 && next < std::min(depths[side], outer + 7);
             ++next) {
          beside = (colours[side][k] - colour(crossing.index(side, next)) * scale).abs().sum();
        }
        total += (across - beside) / (across + beside + kFaint);
        ++sides;
      }
      if (sides) sums.contrasts[k] += weight * total / sides;
    }
    for (int side : {0, 1}) {
      if (depths[side] > 1 || depths[!side] > kUsualRung + 1) continue;
      if (is_lone(crossing.at(side, 0))) {
        sums.speckle += weight;
      } else if (crossing.axis == 0 && is_inside(crossing, side)) {
        sums.sheets += weight;
      }
    }
    sums.weight += weight;
    return weight;
  }

  void add_changes(const Crossing& crossing, const Colour& scale, float weight, Sums& sums) const {
    constexpr int kReach = 12;
    const int axis = crossing.axis, centre = crossing.before[axis];
    Colour line[2 * kReach];
    Shape point = crossing.before;
    // A change counts only between points that take part.
    const auto is_in = [&](int place) {
      point[axis] = place;
      return place >= 0 && place < prediction_.shape[axis] &&
             (!prediction_.mask || prediction_.mask[index(point)]);
    };
    int first = centre, count = 0;
    while (first > centre + 1 - kReach && is_in(first - 1)) --first;
    while (count < 2 * kReach && is_in(first + count)) line[count++] = colour(index(point)) * scale;
    float over_one = 0, over_many = 0;
    for (int i = 1; i < count; ++i) {
      over_one = std::max(over_one, (line[i] - line[i - 1]).abs().sum());
      over_many = std::max(over_many, (line[i] - line[std::max(i - kLongStep, 0)]).abs().sum());
    }
    sums.short_change += weight * over_one;
    sums.long_change += weight * over_many;
  }

  Profile profile(const Crossing& crossing, const Colour& scale, float weight) const {
    const int first = prediction_.winners[crossing.index(0, 0)];
    const int second = prediction_.winners[crossing.index(1, 0)];
    // Without the colour that they share, sums of many keep their small differences.
    const Colour origin = colour(crossing.point);
    Profile found;
    found.labels = std::minmax(first, second), found.weight = weight;
    for (int side : {0, 1}) {
      const int last = depth(crossing, side, Profile::kSide) - 1;
      for (int k = 0; k < Profile::kSide; ++k) {
        found.colours.col(Profile::column(side ^ (first > second), k)) =
            (colour(crossing.index(side, std::min(k, last))) - origin) * scale;
      }
    }
    return found;
  }

  Lead measure_lead(const Crossing& crossing) const {
    using namespace simd;
    const ScoreArray& scores = *prediction_.scores;
    const int first = prediction_.winners[index(crossing.at(0, 0))];
    const int second = prediction_.winners[index(crossing.at(1, 0))];
    // The points beside the first, and then the rungs of each side.
    constexpr int kRoom = (4 + 2 * kRungs + kLanes - 1) / kLanes * kLanes;
    Shape points[kRoom];
    int count = 0, besides[3] = {}, ends[3];
    for (int axis : {0, 1, 2}) {
      for (int way = -1; axes_[axis] && axis != crossing.axis && way <= 1; way += 2) {
        Shape& beside = points[count] = crossing.before;
        beside[axis] += way;
        if (beside[axis] < 0 || beside[axis] >= prediction_.shape[axis]) continue;
        if (prediction_.winners[index(beside)] != kNoLabel) ++count, ++besides[axis];
      }
    }
    ends[0] = count;
    for (int side : {0, 1}) {
      for (int k = 0, rungs = depth(crossing, side); k < rungs; ++k)
        points[count++] = crossing.at(side, k);
      ends[side + 1] = count;
    }
    float halves[kRoom];  // A whole lead could overflow.
    for (int p = 0; p < count; p += kLanes) {
      int places[3][kLanes];
      for (int i = 0; i < kLanes; ++i) {
        for (int axis : {0, 1, 2}) places[axis][i] = points[std::min(p + i, count - 1)][axis];
      }
      const ScoreArray::Probe probe(scores, {}, places, nullptr);
      store(halves + p,
            psub(pmul(probe.logits(first), all(0.5f)), pmul(probe.logits(second), all(0.5f))));
    }
    const double here = halves[ends[0]], across = here - halves[ends[1]];
    double squares = across * across;
    for (int axis = 0, p = 0; axis < 3; p += besides[axis++]) {
      double change = 0;
      for (int i = p; i < p + besides[axis]; ++i)
        change += (points[i][axis] - crossing.before[axis]) * (halves[i] - here) / besides[axis];
      squares += change * change;
    }
    const auto whole = [](double half) { return static_cast<float>(std::min(2 * half, 3e38)); };
    Lead found = {std::isfinite(squares) ? whole(std::sqrt(squares)) : 0, {}};
    for (int side : {0, 1}) {
      float height = 0;
      for (int p = ends[side]; p < ends[side + 1]; ++p) {
        height = std::max(height, std::isfinite(halves[p]) ? std::abs(halves[p]) : 0);
      }
      found.heights[side] = whole(height);
    }
    return found;
  }

 private:
  const Prediction& prediction_;
  const Channels channels_;
  Shape axes_;
  size_t points_;
  bool is_rgb_;
};

std::vector<Crossing> draw_crossings(const Tracer& tracer, size_t most, size_t& total) {
  using Row = const std::uint16_t*;
  std::vector<Crossing> drawn;
  const auto thin_out = [&] {
    const double share = static_cast<double>(most) / total;
    const auto is_out = [&](const Crossing& one) { return lot_of(one.point, one.axis) >= share; };
    drawn.erase(std::remove_if(drawn.begin(), drawn.end(), is_out), drawn.end());
  };
  drawn.reserve(4 * most);
  tracer.each_pair([&](Row row, Row next, int length, int z, int y, int axis) {
    for (int x = 0; (x = next_difference(row, next, x, length)) < length; ++x) {
      if (row[x] == kNoLabel || next[x] == kNoLabel) continue;
      const size_t point = tracer.index({z, y, x}), stride = next - row;
      // The share that is drawn only falls, so a place that is passed over now stays so.
      if (lot_of(point, axis) * ++total < most) drawn.push_back({{z, y, x}, axis, point, stride});
      if (drawn.size() == 4 * most) thin_out();
    }
  });
  thin_out();
  return drawn;
}

// What makes each band count alike, and the usual difference across an outline one.
Colour band_scales(const Tracer& tracer, const std::vector<Crossing>& crossings, double share) {
  Colour sums = Colour::Zero();
  float count = 1e-9f;
  for (const Crossing& crossing : crossings) {
    if (lot_of(crossing.point, crossing.axis) >= share) continue;
    ++count;
    const auto inside = [&](int side) {
      const int rung = tracer.depth(crossing, side, kUsualRung + 1) - 1;
      return tracer.colour(crossing.index(side, rung));
    };
    sums += (inside(0) - inside(1)).abs();
  }
  // Where the outlines miss every edge of a drawing, one level of 255 is the usual difference.
  const Colour usual = sums / count;
  if (!(usual > 0).any()) return Colour::Ones();
  return (usual > 0).select((usual * static_cast<float>((usual > 0).count())).inverse(), 0);
}

}  // namespace

Outlines trace_outlines(const Prediction& prediction, const Channels& channels, Shape axes,
                        size_t most, Runtime runtime) {
  const Tracer tracer(prediction, channels, axes);
  Outlines found;
  const std::vector<Crossing> crossings = draw_crossings(tracer, most, found.crossings);
  if (crossings.empty()) return found;
  for (const Crossing& crossing : crossings) found.points.push_back(crossing.point);
  std::vector<Lead> leads(crossings.size());

  const double slope_share = static_cast<double>(most) / found.crossings / kPlacesPerSlope;
  const Colour scale = band_scales(tracer, crossings, slope_share);
  const size_t tasks = (crossings.size() + kPlacesPerTask - 1) / kPlacesPerTask;
  std::vector<Sums> sums(tasks);
  std::vector<std::vector<Profile>> profiles(tasks);
  Team team(runtime, prediction.points());
  team.run(tasks, [&](size_t task, int) {
    const size_t end = std::min(crossings.size(), (task + 1) * kPlacesPerTask);
    for (size_t i = task * kPlacesPerTask; i < end; ++i) {
      const float weight = tracer.add_contrasts(crossings[i], scale, sums[task]);
      if (lot_of(found.points[i], crossings[i].axis) >= slope_share) continue;
      tracer.add_changes(crossings[i], scale, weight, sums[task]);
      profiles[task].push_back(tracer.profile(crossings[i], scale, weight));
      if (prediction.scores) leads[i] = tracer.measure_lead(crossings[i]);
    }
  });
  found.nesting = mean_nesting(profiles);
  std::vector<float> slopes, heights;
  for (const Lead& lead : leads) {
    if (!(lead.slope > 0)) continue;
    slopes.push_back(lead.slope);
    heights.insert(heights.end(), {lead.heights[0], lead.heights[1]});
  }
  found.slope = usual_value(slopes), found.height = usual_value(heights);
  found.sloping = static_cast<double>(slopes.size()) / crossings.size();
  double weight = 0, sheets = 0;
  for (const Sums& own : sums) weight += own.weight, sheets += own.sheets;
  found.speckle = std::max(sheets / weight - kTrueSheets, 0.0);
  for (const Sums& own : sums) {
    for (int k = 0; k < kRungs; ++k) found.contrasts[k] += own.contrasts[k] / weight;
    found.speckle += own.speckle / weight;
    found.short_change += own.short_change / weight;
    found.long_change += own.long_change / weight;
  }
  return found;
}

}  // namespace dcrf
