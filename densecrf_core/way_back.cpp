#include "way_back.hpp"

#include <limits>

namespace dcrf {
namespace {

using namespace simd;
using Eigen::internal::por;

constexpr int kMostNeighbours = 27;

// The cells of a row that are looked over at once.
constexpr int kStretch = 16;

// Finds each open cell's best label, and leaves only the messages in the logits.
void find_verdicts(const CellScores& scores, const WayBack& request, std::uint16_t* verdicts,
                   Team& team) {
  const Cells& cells = scores.cells;
  for_each_row(team, cells.shape, [&](int z, int y, int) {
    const size_t start = cells.index(z, y, 0);
    std::fill_n(verdicts + start, cells.shape[2], kNoLabel);
    cover_ones(request.open + start, cells.shape[2], kLanes, [&](int x) {
      const size_t cell = start + x;
      const int count = std::min(kLanes, cells.shape[2] - x);
      Packet best = all(-std::numeric_limits<float>::infinity()), leader = all(0);
      for (int c = 0; c < scores.columns(); ++c) {
        const Packet own = load_first(request.logits[c] + cell, count);
        leader = pselect(pcmp_lt(best, own), all(static_cast<float>(c)), leader);
        best = pmax(best, own);
        const Packet message = psub(own, load_first(request.unary[c] + cell, count));
        store_first(request.logits[c] + cell, message, count);
      }
      Lanes columns;
      columns.set(leader);
      for (int i = 0; i < count; ++i) {
        const int label = scores.label_at(static_cast<int>(columns.values[i]), cell + i);
        verdicts[cell + i] = static_cast<std::uint16_t>(label | (request.open[cell + i] - 1));
      }
    });
  });
}

// Decides the points of one cell at a time, a packet of them at once.
class Decider {
 public:
  Decider(const CellImage& image, const CellScores& scores, const WayBack& request,
          const std::uint16_t* verdicts)
      : image_(image),
        scores_(scores),
        prediction_(scores.prediction),
        cells_(scores.cells),
        request_(request),
        verdicts_(verdicts),
        features_(image.feature_count),
        rivals_(scores.columns() + kMostNeighbours + kLanes) {
    for (int axis : {0, 1, 2}) reach_[axis] = request.widths[axis] > 0 && cells_.shape[axis] > 1;
    for (int i = 0; i < kStretch; ++i) corners_[i] = static_cast<std::int16_t>(i * cells_.steps[2]);
    for (int f = 0; f < image.feature_count; ++f)
      per_tolerance_.push_back(1 / request.tolerances[f]);
  }

  void decide_row(int z, int y) {
    const size_t start = cells_.index(z, y, 0);
    if (request_.marginals) {
      cells_.each_line(z, y, [&](int, int, size_t first) {
        for_each_run(prediction_.winners + first, cells_.points[2], [&](int l, int begin, int end) {
          std::fill(request_.marginals[l] + first + begin, request_.marginals[l] + first + end,
                    1.f);
        });
      });
    }
    const std::uint8_t* open = request_.open + start;
    cover_ones(open, cells_.shape[2], kStretch, [&](int x) {
      const int count = std::min(kStretch, cells_.shape[2] - x);
      Marks contested;
      contested.fill(1);
      if (!request_.marginals) contested = find_contested({z, y, x}, count);
      int due[kStretch], held = 0;
      for (int i = 0; i < count; ++i) due[held] = x + i, held += open[x + i] & contested[i];
      for (int i = 0; i < held; ++i) decide_cell({z, y, due[i]});
    });
  }

 private:
  using Marks = std::array<std::uint16_t, kStretch>;

  struct Rival {
    int label;
    Lanes may_win, logit, share, slope, message;
  };

  // A packet of a cell's points. Spare lanes repeat the last.
  struct Part {
    int count, offsets[3][kLanes];
    size_t points[kLanes];  // From the cell's corner.
    Lanes nearness[3][3];   // [axis][side]
  };
  // The parts of a cell. One at the end of an axis may be smaller than the others.
  using Layout = std::vector<Part>;

  Layout lay_out(Shape sides) const {
    const int points = sides[0] * sides[1] * sides[2];
    Layout layout((points - 1) / kLanes + 1);
    for (int first = 0; first < points; first += kLanes) {
      Part& part = layout[first / kLanes];
      part.count = std::min(kLanes, points - first);
      for (int i = 0; i < kLanes; ++i) {
        const int point = std::min(first + i, points - 1);
        const Shape at = {point / sides[2] / sides[1], point / sides[2] % sides[1],
                          point % sides[2]};
        part.points[i] = prediction_.index(at[0], at[1], at[2]);
        for (int axis : {0, 1, 2}) part.offsets[axis][i] = at[axis];
      }
      for (int axis : {0, 1, 2}) {
        const float width = request_.widths[axis];
        for (int side : {-1, 0, 1}) {
          const Packet distance = each_lane([&](int i) {
            return (part.offsets[axis][i] + 0.5f) / cells_.steps[axis] - 0.5f - side;
          });
          const Packet power =
              pmul(pmul(distance, distance), all(-1 / (2 * width * width + 1e-12f)));
          // Within a narrow width the point's own cell must still count.
          const Packet near = pmax(exp_below_88(power), all(side ? 0 : 1e-6f));
          part.nearness[axis][side + 1].set(reach_[axis] ? near : all(1));
        }
      }
    }
    return layout;
  }

  template <class Visit>
  void each_near(int axis, int place, const Visit& visit) const {
    const int last = std::min(place + reach_[axis], cells_.shape[axis] - 1);
    for (int i = std::max(place - reach_[axis], 0); i <= last; ++i) visit(i);
  }

  // A cell is settled if its points' winners and the verdicts around it are all the same.
  DCRF_FLATTEN Marks find_contested(Shape first, int count) const {
    const auto read = [&](int z, int y, int side) {
      Marks verdicts;
      std::memcpy(&verdicts, verdicts_ + cells_.index(z, y, first[2]) + side, sizeof(Marks));
      return verdicts;
    };
    const Marks own = read(first[0], first[1], 0);
    Marks differs = {};
    // At the end of a row this also looks at the next, which only costs a needless decision.
    each_near(0, first[0], [&](int k) {
      each_near(1, first[1], [&](int j) {
        for (int side = -reach_[2]; side <= reach_[2]; ++side) {
          const Marks other = read(k, j, side);
          for (int i = 0; i < kStretch; ++i) {
            const std::uint16_t mine = own[i], theirs = other[i];
            differs[i] |= (mine != theirs) & (theirs != kNoLabel);
          }
        }
      });
    });
    const int step = cells_.steps[2], left = first[2] * step;
    const int width = std::min(count * step, cells_.points[2] - left);
    cells_.each_line(first[0], first[1], [&](int, int, size_t start) {
      const std::uint16_t* row = prediction_.winners + start + left;
      for (int begin = 0, end; begin < width; begin = end) {
        end = next_difference(row, row + 1, begin, width - 1) + 1;
        const auto from = static_cast<std::int16_t>(begin - step),
                   to = static_cast<std::int16_t>(end);
        const std::uint16_t label = row[begin];
        for (int i = 0; i < kStretch; ++i)
          differs[i] |= (own[i] != label) & (corners_[i] > from) & (corners_[i] < to);
      }
    });
    return differs;
  }

  DCRF_FLATTEN void decide_cell(Shape place) {
    cell_ = cells_.index(place[0], place[1], place[2]);
    neighbours_ = 0;
    each_near(0, place[0], [&](int k) {
      each_near(1, place[1], [&](int j) {
        each_near(2, place[2], [&](int i) {
          sides_[neighbours_] = {k - place[0] + 1, j - place[1] + 1, i - place[2] + 1};
          around_[neighbours_] = cells_.index(k, j, i);
          neighbours_ += request_.open[cells_.index(k, j, i)];
        });
      });
    });
    verdict_count_ = 0;
    for (int n = 0, last = kNoLabel; n < neighbours_; ++n) {
      const int verdict = verdicts_[around_[n]];
      if (std::exchange(last, verdict) != verdict) enter(verdict, verdict_count_);
    }
    Shape sides;
    int cut_axes = 0;
    for (int axis : {0, 1, 2}) {
      corner_[axis] = place[axis] * cells_.steps[axis];
      sides[axis] = std::min(cells_.steps[axis], cells_.points[axis] - corner_[axis]);
      cut_axes |= (sides[axis] < cells_.steps[axis]) << axis;
    }
    Layout& layout = layouts_[cut_axes];
    if (layout.empty()) layout = lay_out(sides);
    first_ = prediction_.index(corner_[0], corner_[1], corner_[2]);
    for (const Part& part : layout) decide_points(part, sides);
  }

  // Sets `weights_`, and returns what makes them sum to one.
  Packet weigh_neighbours(const Part& part) {
    if (neighbours_ == 1) return weights_[0].set(all(1)), all(1);
    const Channels& channels = image_.channels;
    const int features = image_.feature_count;
    const auto read = [&](auto* first) {
      return each_lane([&](int i) {
        return first[static_cast<std::ptrdiff_t>(part.points[i]) * channels.point_stride];
      });
    };
    for (int c = 0; c < channels.count; ++c) {
      const Packet value = channels.are_bytes ? read(channels.of<std::uint8_t>(c, first_))
                                              : read(channels.of<float>(c, first_));
      for (int f = 0; f < features; ++f) {
        const Packet factor = all(image_.matrix[f * channels.count + c]);
        features_[f].set(pmadd(factor, value, c ? features_[f].get() : all(0)));
      }
    }
    Packet total = all(1e-35f);
    const auto weigh = [&](auto count) {
      for (int n = 0; n < neighbours_; ++n) {
        const float* other = request_.features + around_[n];
        Packet distance = all(1);
        repeat(count, [&](int f) {
          const Packet gap = psub(features_[f].get(), all(other[f * cells_.size]));
          const Packet scaled = pmul(gap, all(per_tolerance_[f]));
          distance = pmadd(scaled, scaled, distance);
        });
        const auto near = [&](int axis) { return part.nearness[axis][sides_[n][axis]].get(); };
        const Packet weight =
            pdiv(pmul(pmul(near(0), near(1)), near(2)), pmin(distance, all(1e9f)));
        weights_[n].set(weight);
        total = padd(total, weight);
      }
    };
    features == 3 ? weigh(Constant<3>()) : weigh(features);
    return pdiv(all(1), total);
  }

  // Gives a label a place among the first `count` rivals, unless it has one.
  void enter(int label, int& count) {
    bool is_new = label != kNoLabel;
    for (int i = 0; i < count; ++i) is_new &= rivals_[i].label != label;
    rivals_[count].label = label;
    count += is_new;
  }

  // Sets a rival's means over the cells around.
  void listen(Rival& rival, const Packet& scale) const {
    const int column = scores_.column_of(rival.label);
    const float* messages = request_.logits[column];
    const float *shares = scores_.shares(column), *slopes = scores_.slopes(column);
    Packet message = all(0), share = all(0), slope = all(0);
    for (int n = 0; n < neighbours_; ++n) {
      const Packet weight = weights_[n].get();
      message = pmadd(weight, all(messages[around_[n]]), message);
      if (shares) share = pmadd(weight, all(shares[around_[n]]), share);
      if (slopes) slope = pmadd(weight, all(slopes[around_[n]]), slope);
    }
    rival.message.set(pmul(message, scale));
    rival.share.set(shares ? pmul(share, scale) : all(1));
    rival.slope.set(pmul(slope, scale));
  }

  void read_logits(const Part& part, Shape sides, const Packet& winners) {
    const auto set = [&](auto logits_of) {
      for (Rival& rival : rivals()) {
        rival.logit.set(padd(logits_of(rival.label), all(prediction_.bias[rival.label])));
      }
    };
    if (prediction_.scores) {
      const Shape span = {sides[0] - 1, sides[1] - 1, sides[2] - 1};
      const ScoreArray::Probe probe(*prediction_.scores, corner_, part.offsets, &span);
      return set([&](int label) { return probe.logits(label); });
    }
    const Packet behind = pselect(pcmp_eq(winners, all(kNoLabel)), all(0),
                                  prediction_.guessed ? each_lane([&](int i) {
                                    return -prediction_.margin_at(first_ + part.points[i]);
                                  })
                                                      : all(-prediction_.margin));
    set([&](int label) {
      return pselect(pcmp_eq(winners, all(static_cast<float>(label))), all(0), behind);
    });
  }

  // A point chooses between its own winner and the verdicts around it.
  void decide_points(const Part& part, Shape sides) {
    const std::uint16_t* own = prediction_.winners + first_;
    const Packet winners = each_lane([&](int i) { return own[part.points[i]]; });
    rival_count_ = verdict_count_;
    Packet is_entered = pcmp_eq(winners, all(kNoLabel));
    for (const Rival& rival : rivals()) {
      is_entered = por(is_entered, pcmp_eq(winners, all(static_cast<float>(rival.label))));
    }
    if (Eigen::internal::predux_any(pselect(is_entered, all(0), pcmp_eq(winners, winners)))) {
      for (int i = 0; i < part.count; ++i) enter(own[part.points[i]], rival_count_);
    }
    for (int c = 0; request_.marginals && c < scores_.columns(); ++c) {
      if (scores_.reaches(c, cell_)) enter(scores_.label_at(c, cell_), rival_count_);
    }
    read_logits(part, sides, winners);
    const Packet scale = weigh_neighbours(part);
    for (int i = 0; i < rival_count_; ++i) {
      const Packet is_winner = pcmp_eq(winners, all(static_cast<float>(rivals_[i].label)));
      rivals_[i].may_win.set(i < verdict_count_ ? all(1) : pand(is_winner, all(1)));
      listen(rivals_[i], scale);
    }

    Packet own_logit = all(0), own_share = all(1), own_slope = all(0);
    for (const Rival& rival : rivals()) {
      const Packet is_winner = pcmp_eq(winners, all(static_cast<float>(rival.label)));
      own_logit = pselect(is_winner, rival.logit.get(), own_logit);
      own_share = pselect(is_winner, rival.share.get(), own_share);
      own_slope = pselect(is_winner, rival.slope.get(), own_slope);
    }
    Packet best = all(-std::numeric_limits<float>::infinity()), leader = winners;
    for (Rival& rival : rivals()) {
      const Packet lead = pmul(psub(own_logit, rival.logit.get()), all(scores_.latitude.gain));
      const Packet cost = cost_of(scores_.latitude, lead, {own_share, own_slope},
                                  {rival.share.get(), rival.slope.get()});
      const Packet logit = psub(rival.message.get(), cost);
      const Packet label = all(static_cast<float>(rival.label));
      const Packet breaks_tie = pand(pcmp_eq(best, logit), pcmp_lt(label, leader));
      const Packet wins =
          pand(pcmp_lt(all(0), rival.may_win.get()), por(pcmp_lt(best, logit), breaks_tie));
      leader = pselect(wins, label, leader);
      best = pselect(wins, logit, best);
      rival.logit.set(logit);
    }
    Lanes labels;
    labels.set(leader);
    write(part, labels, request_.labels);
    if (request_.marginals) write_marginals(part, best, leader);
  }

  template <class T>
  void write(const Part& part, const Lanes& lanes, T* plane) const {
    const std::uint8_t* mask = prediction_.mask;
    for (int i = 0; i < part.count; ++i) {
      const size_t point = first_ + part.points[i];
      if (!mask || mask[point]) plane[point] = static_cast<T>(lanes.values[i]);
    }
  }

  struct Rivals {
    Rival *first, *last;
    Rival* begin() const { return first; }
    Rival* end() const { return last; }
  };
  Rivals rivals() { return {rivals_.data(), rivals_.data() + rival_count_}; }

  // The label that was chosen stays the likeliest.
  void write_marginals(const Part& part, const Packet& best, const Packet& leader) {
    Packet total = all(0);
    for (Rival& rival : rivals()) {
      const Packet is_leader = pcmp_eq(leader, all(static_cast<float>(rival.label)));
      const Packet behind = pmin(psub(rival.logit.get(), best), all(-1e-6f));
      rival.logit.set(pselect(is_leader, all(1), exp_below_88(behind)));
      total = padd(total, rival.logit.get());
    }
    for (Rival& rival : rivals()) {
      rival.logit.set(pdiv(rival.logit.get(), total));
      write(part, rival.logit, request_.marginals[rival.label]);
    }
  }

  const CellImage& image_;
  const CellScores& scores_;
  const Prediction& prediction_;
  const Cells& cells_;
  const WayBack& request_;
  const std::uint16_t* verdicts_;
  Shape reach_;
  std::vector<float> per_tolerance_;
  std::int16_t corners_[kStretch];  // The first point of each cell in a stretch.
  Layout layouts_[8];               // By the axes along which the cell is cut short.

  // The cell, and the open ones around it.
  size_t cell_ = 0, first_ = 0, around_[kMostNeighbours];
  Shape corner_, sides_[kMostNeighbours];
  int neighbours_ = 0;

  // The points. The verdicts around them are the first rivals.
  Lanes weights_[kMostNeighbours];
  std::vector<Lanes> features_;
  std::vector<Rival> rivals_;
  int verdict_count_ = 0, rival_count_ = 0;
};

}  // namespace

void return_to_points(const CellImage& image, const CellScores& scores, const WayBack& request,
                      Runtime runtime) {
  Team team(runtime, scores.prediction.points());
  // With a margin, since stretches are read whole.
  const Buffer<std::uint16_t> storage(1 + scores.cells.size + kStretch);
  std::uint16_t* verdicts = storage.data() + 1;
  storage[0] = kNoLabel, std::fill_n(verdicts + scores.cells.size, kStretch, kNoLabel);
  find_verdicts(scores, request, verdicts, team);
  std::vector<std::unique_ptr<Decider>> deciders(team.size());
  for_each_row(team, scores.cells.shape, [&](int z, int y, int worker) {
    if (!deciders[worker]) {
      deciders[worker] = std::make_unique<Decider>(image, scores, request, verdicts);
    }
    deciders[worker]->decide_row(z, y);
    team.checkpoint(worker);
  });
}

}  // namespace dcrf
