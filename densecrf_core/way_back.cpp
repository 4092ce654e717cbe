#include "way_back.hpp"

#include <limits>

namespace dcrf {
namespace {

using namespace simd;

constexpr int kMostNeighbours = 27;

struct Lanes {
  float values[kLanes];
  Packet get() const { return load(values); }
  void set(const Packet& packet) { store(values, packet); }
};

// Finds each open cell's best label, and leaves only the messages in the logits.
Buffer<std::uint16_t> find_verdicts(const CellScores& scores, const WayBack& request, Team& team) {
  const Cells& cells = scores.cells;
  Buffer<std::uint16_t> verdicts(cells.size);
  for_each_row(team, cells.shape, [&](int z, int y, int) {
    const size_t start = cells.index(z, y, 0), end = start + cells.shape[2];
    for (size_t cell = start; cell < end; cell += kLanes) {
      const int count = static_cast<int>(std::min<size_t>(kLanes, end - cell));
      const std::uint8_t* open = request.open + cell;
      std::fill_n(&verdicts[cell], count, kNoLabel);
      if (std::find(open, open + count, 1) == open + count) continue;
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
        const int column = static_cast<int>(columns.values[i]);
        if (open[i])
          verdicts[cell + i] = static_cast<std::uint16_t>(scores.label_at(column, cell + i));
      }
    }
  });
  return verdicts;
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
        features_(image.feature_count) {
    for (int axis : {0, 1, 2}) {
      const int step = cells_.steps[axis];
      const float width = request.widths[axis];
      reach_[axis] = width > 0 && cells_.shape[axis] > 1;
      for (int offset = 0; offset < step; ++offset) {
        for (int side : {-1, 0, 1}) {
          const float distance = (offset + 0.5f) / step - 0.5f - side;
          // Within a narrow width the point's own cell must still count.
          const float near = std::exp(-distance * distance / (2 * width * width + 1e-12f));
          nearness_[axis].push_back(side ? near : std::max(near, 1e-6f));
        }
      }
    }
  }

  void decide_row(int z, int y) {
    find_contested(z, y);
    const size_t start = cells_.index(z, y, 0);
    if (request_.marginals) {
      cells_.each_line(z, y, [&](int, int, size_t first) {
        for_each_run(prediction_.winners + first, cells_.points[2], [&](int l, int begin, int end) {
          std::fill(request_.marginals[l] + first + begin, request_.marginals[l] + first + end,
                    1.f);
        });
      });
    }
    for (int x = 0; x < cells_.shape[2]; ++x) {
      if (request_.open[start + x] && (contested_[x] || request_.marginals)) decide_cell({z, y, x});
    }
  }

 private:
  struct Rival {
    int label;
    Lanes may_win, logit, share, slope, message;
  };

  template <class Visit>
  void each_near(int axis, int place, const Visit& visit) const {
    const int last = std::min(place + reach_[axis], cells_.shape[axis] - 1);
    for (int i = std::max(place - reach_[axis], 0); i <= last; ++i) visit(i);
  }

  // A cell is settled if its points' winners and the verdicts around it are all the same.
  void find_contested(int z, int y) {
    const int across = cells_.shape[2], step = cells_.steps[2], width = cells_.points[2];
    const std::uint16_t* own = verdicts_ + cells_.index(z, y, 0);
    contested_.assign(across, 0);
    std::uint8_t* __restrict differs = contested_.data();
    each_near(0, z, [&](int k) {
      each_near(1, y, [&](int j) {
        const std::uint16_t* other = verdicts_ + cells_.index(k, j, 0);
        for (int side = -reach_[2]; side <= reach_[2]; ++side) {
          for (int x = side < 0; x < across - (side > 0); ++x) {
            differs[x] |= (own[x] != other[x + side]) & (other[x + side] != kNoLabel);
          }
        }
      });
    });
    cells_.each_line(z, y, [&](int, int, size_t first) {
      const std::uint16_t* row = prediction_.winners + first;
      for (int begin = 0, end; begin < width; begin = end) {
        end = next_difference(row, row + 1, begin, width - 1) + 1;
        const std::uint16_t label = row[begin];
        for (int x = begin / step, last = (end - 1) / step; x <= last; ++x) {
          differs[x] |= own[x] != label;
        }
      }
    });
  }

  void decide_cell(Shape place) {
    cell_ = cells_.index(place[0], place[1], place[2]);
    neighbours_ = 0;
    each_near(0, place[0], [&](int k) {
      each_near(1, place[1], [&](int j) {
        each_near(2, place[2], [&](int i) {
          if (!request_.open[cells_.index(k, j, i)]) return;
          sides_[neighbours_] = {k - place[0] + 1, j - place[1] + 1, i - place[2] + 1};
          around_[neighbours_++] = cells_.index(k, j, i);
        });
      });
    });
    for (int axis : {0, 1, 2}) corner_[axis] = place[axis] * cells_.steps[axis];
    const int end = corner_[2] + std::min(cells_.steps[2], cells_.points[2] - corner_[2]);
    count_ = 0;
    cells_.each_line(place[0], place[1], [&](int z, int y, size_t first) {
      for (int x = corner_[2]; x < end; ++x) {
        if (prediction_.mask && !prediction_.mask[first + x]) continue;
        places_[count_] = {z, y, x};
        points_[count_] = first + x;
        if (++count_ == kLanes) decide_points();
      }
    });
    if (count_) decide_points();
  }

  template <class Value>
  Packet each_point(const Value& value) const {
    Lanes lanes = {};
    for (int i = 0; i < count_; ++i) lanes.values[i] = static_cast<float>(value(i));
    return lanes.get();
  }

  // Sets `weights_`, which sum to one.
  void weigh_neighbours() {
    if (neighbours_ == 1) return weights_[0].set(all(1));
    const Channels& channels = image_.channels;
    for (Lanes& feature : features_) feature.set(all(0));
    for (int c = 0; c < channels.count; ++c) {
      const Packet value = each_point([&](int i) { return channels.at(c, points_[i]); });
      for (int f = 0; f < image_.feature_count; ++f) {
        const Packet factor = all(image_.matrix[f * channels.count + c]);
        features_[f].set(pmadd(factor, value, features_[f].get()));
      }
    }
    Packet near[3][3];
    for (int axis : {0, 1, 2}) {
      for (int side : {0, 1, 2}) {
        near[axis][side] = !reach_[axis] ? all(1) : each_point([&](int i) {
          return nearness_[axis][3 * (places_[i][axis] - corner_[axis]) + side];
        });
      }
    }
    Packet total = all(1e-35f);
    for (int n = 0; n < neighbours_; ++n) {
      Packet distance = all(1);
      for (int f = 0; f < image_.feature_count; ++f) {
        const Packet other = all(request_.features[f * cells_.size + around_[n]]);
        const Packet gap = pmul(psub(features_[f].get(), other), all(1 / request_.tolerances[f]));
        distance = pmadd(gap, gap, distance);
      }
      const auto [z, y, x] = sides_[n];
      const Packet weight =
          pdiv(pmul(pmul(near[0][z], near[1][y]), near[2][x]), pmin(distance, all(1e9f)));
      weights_[n].set(weight);
      total = padd(total, weight);
    }
    const Packet share = pdiv(all(1), total);
    for (int n = 0; n < neighbours_; ++n) weights_[n].set(pmul(weights_[n].get(), share));
  }

  Packet mean(const float* plane) const {
    Packet sum = all(0);
    for (int n = 0; plane && n < neighbours_; ++n) {
      sum = pmadd(weights_[n].get(), all(plane[around_[n]]), sum);
    }
    return sum;
  }

  Packet logits_of(int label, const Packet& is_winner) const {
    const Packet bias = all(prediction_.bias[label]);
    const ScoreArray* scores = prediction_.scores;
    if (!scores) {
      const Packet behind = each_point([&](int i) {
        const bool is_known = prediction_.winners[points_[i]] != kNoLabel;
        return is_known ? -prediction_.margin_at(points_[i]) : 0;
      });
      return padd(pselect(is_winner, all(0), behind), bias);
    }
    const Packet stored = each_point(
        [&](int i) { return scores->at(label, places_[i][0], places_[i][1], places_[i][2]); });
    return padd(as_logits(scores->kind(), stored), bias);
  }

  // A point chooses between its own winner and the verdicts around it.
  void enter(int label, bool is_verdict, const Packet& winners) {
    if (label == kNoLabel) return;
    for (const Rival& rival : rivals_) {
      if (rival.label == label) return;
    }
    const int column = scores_.column_of(label);
    const Packet is_winner = pcmp_eq(winners, all(static_cast<float>(label)));
    Rival& rival = rivals_.emplace_back();
    rival.label = label;
    rival.may_win.set(is_verdict ? all(1) : pand(is_winner, all(1)));
    rival.logit.set(logits_of(label, is_winner));
    rival.slope.set(mean(scores_.slopes(column)));
    rival.share.set(scores_.shares(column) ? mean(scores_.shares(column)) : all(1));
    rival.message.set(mean(request_.logits[column]));
  }

  void decide_points() {
    weigh_neighbours();
    const Packet winners = each_point([&](int i) { return prediction_.winners[points_[i]]; });
    rivals_.clear();
    for (int n = 0; n < neighbours_; ++n) enter(verdicts_[around_[n]], true, winners);
    for (int i = 0; i < count_; ++i) enter(prediction_.winners[points_[i]], false, winners);
    for (int c = 0; request_.marginals && c < scores_.columns(); ++c) {
      if (scores_.reaches(c, cell_)) enter(scores_.label_at(c, cell_), false, winners);
    }

    Packet own_logit = all(0), own_share = all(1), own_slope = all(0);
    for (const Rival& rival : rivals_) {
      const Packet is_winner = pcmp_eq(winners, all(static_cast<float>(rival.label)));
      own_logit = pselect(is_winner, rival.logit.get(), own_logit);
      own_share = pselect(is_winner, rival.share.get(), own_share);
      own_slope = pselect(is_winner, rival.slope.get(), own_slope);
    }
    Packet best = all(-std::numeric_limits<float>::infinity()), leader = winners;
    for (Rival& rival : rivals_) {
      const Packet lead = pmul(psub(own_logit, rival.logit.get()), all(scores_.latitude.gain));
      const Packet cost = cost_of(scores_.latitude, lead, {own_share, own_slope},
                                  {rival.share.get(), rival.slope.get()});
      const Packet logit = psub(rival.message.get(), cost);
      const Packet label = all(static_cast<float>(rival.label));
      const Packet breaks_tie = pand(pcmp_eq(best, logit), pcmp_lt(label, leader));
      const Packet wins = pand(pcmp_lt(all(0), rival.may_win.get()),
                               Eigen::internal::por(pcmp_lt(best, logit), breaks_tie));
      leader = pselect(wins, label, leader);
      best = pselect(wins, logit, best);
      rival.logit.set(logit);
    }
    Lanes labels;
    labels.set(leader);
    for (int i = 0; i < count_; ++i) {
      request_.labels[points_[i]] = static_cast<std::uint16_t>(labels.values[i]);
    }
    if (request_.marginals) write_marginals(best, leader);
    count_ = 0;
  }

  // The label that was chosen stays the likeliest.
  void write_marginals(const Packet& best, const Packet& leader) {
    Packet total = all(0);
    for (Rival& rival : rivals_) {
      const Packet is_leader = pcmp_eq(leader, all(static_cast<float>(rival.label)));
      const Packet behind = pmin(psub(rival.logit.get(), best), all(-1e-6f));
      rival.logit.set(pselect(is_leader, all(1), exp_below_88(behind)));
      total = padd(total, rival.logit.get());
    }
    for (Rival& rival : rivals_) {
      rival.logit.set(pdiv(rival.logit.get(), total));
      for (int i = 0; i < count_; ++i) {
        request_.marginals[rival.label][points_[i]] = rival.logit.values[i];
      }
    }
  }

  const CellImage& image_;
  const CellScores& scores_;
  const Prediction& prediction_;
  const Cells& cells_;
  const WayBack& request_;
  const std::uint16_t* verdicts_;
  Shape reach_;
  std::array<std::vector<float>, 3> nearness_;  // [axis][3 * offset + side]
  std::vector<std::uint8_t> contested_;

  // The cell, and the open ones around it.
  size_t cell_ = 0, around_[kMostNeighbours];
  Shape corner_, sides_[kMostNeighbours];
  int neighbours_ = 0;

  // The points.
  int count_ = 0;
  Shape places_[kLanes];
  size_t points_[kLanes];
  Lanes weights_[kMostNeighbours];
  std::vector<Lanes> features_;
  std::vector<Rival> rivals_;
};

}  // namespace

void return_to_points(const CellImage& image, const CellScores& scores, const WayBack& request,
                      Runtime runtime) {
  Team team(runtime, scores.prediction.points());
  const Buffer<std::uint16_t> verdicts = find_verdicts(scores, request, team);
  std::vector<std::unique_ptr<Decider>> deciders(team.size());
  for_each_row(team, scores.cells.shape, [&](int z, int y, int worker) {
    if (!deciders[worker]) {
      deciders[worker] = std::make_unique<Decider>(image, scores, request, verdicts.data());
    }
    deciders[worker]->decide_row(z, y);
    team.checkpoint(worker);
  });
}

}  // namespace dcrf
