#include "cell_scores.hpp"

#include <optional>

namespace dcrf {
namespace {

using namespace simd;

// With fewer labels than this, sharing columns would save nothing.
constexpr size_t kFewLabels = 16;

// A win counts in full from this lead on, in logits.
constexpr float kFaintLead = 1;
// Leads are eased in full where a share has this much of its slope at a straight outline.
constexpr float kFullSlope = 0.5f;

bool is_set(const Radii& radii) { return radii != Radii{}; }

// The cells within `reach` of a box of points.
Box cells_around(const Cells& cells, Box box, const Radii& reach) {
  for (int axis : {0, 1, 2}) {
    const int margin = static_cast<int>(std::min<double>(reach[axis], cells.shape[axis]));
    const int step = cells.steps[axis];
    box.begin[axis] = std::max(box.begin[axis] / step - margin, 0);
    box.end[axis] = static_cast<int>(std::min<std::int64_t>(
        std::int64_t{(box.end[axis] - 1) / step} + 1 + margin, cells.shape[axis]));
  }
  return box;
}

// Whether test(first cell, length) holds for every row of a box.
template <class Test>
bool all_rows(const Cells& cells, const Box& box, const Test& test) {
  for (int z = box.begin[0]; z < box.end[0]; ++z) {
    for (int y = box.begin[1]; y < box.end[1]; ++y) {
      if (!test(cells.index(z, y, box.begin[2]), box.end[2] - box.begin[2])) return false;
    }
  }
  return true;
}

}  // namespace

CellScores::CellScores(const Prediction& prediction, Shape steps, const Latitude& latitude)
    : prediction(prediction),
      cells(prediction.shape, steps),
      latitude(latitude),
      columns_(first_numbers(prediction.labels())),
      first_labels_(columns_) {
  if (is_set(latitude.spread)) assign_columns();
}

void CellScores::assign_columns() {
  const std::vector<Box> territories = find_territories(prediction);
  std::vector<int> present;
  for (int label = 0; label < prediction.labels(); ++label) {
    columns_[label] = territories[label].end[0] ? static_cast<int>(present.size()) : -1;
    if (columns_[label] >= 0) present.push_back(label);
  }
  first_labels_ = present;
  if (present.size() <= kFewLabels || !is_set(latitude.apart)) return;

  Radii reach;
  for (int axis : {0, 1, 2}) {
    reach[axis] =
        std::max(latitude.spread[axis], latitude.slack[axis]) + 2 + latitude.apart[axis] / 2;
  }
  first_labels_.clear();
  for (int label : present) {
    const Box box = cells_around(cells, territories[label], reach);
    int column = 0;
    const auto row = [&](size_t first) { return &owners_[column * cells.size + first]; };
    const auto is_free = [&](size_t first, int length) {
      return std::all_of(row(first), row(first) + length, [](int l) { return l == kNoLabel; });
    };
    while (column < columns() && !all_rows(cells, box, is_free)) ++column;
    if (column == columns()) {
      first_labels_.push_back(label);
      require_memory(4 * sizeof(float) * columns() * cells.size);
      owners_.resize(columns() * cells.size, kNoLabel);
    }
    all_rows(cells, box, [&](size_t first, int length) {
      return std::fill_n(row(first), length, static_cast<std::uint16_t>(label));
    });
    columns_[label] = column;
  }
}

void CellScores::fill(Planes logits, std::uint8_t* open, Runtime runtime) {
  Team team(runtime, prediction.points());
  const bool has_limit = is_set(latitude.spread);
  const bool has_slack = is_set(latitude.slack) && latitude.ease > 0;
  const bool needs_counts = has_limit || has_slack || !prediction.scores;
  const int across = cells.shape[2];
  const int planes = columns() + (prediction.scores != nullptr);  // One for what faint wins leave.
  const Buffer<float> storage(needs_counts ? planes * cells.size : 0);
  const Planes counts{storage.data(), cells.size};
  GroupFlags present(cells, planes);
  if (needs_counts) {
    for_each_row(team, cells.shape, [&](int z, int y, int) {
      count_winners(z, y, counts.from_point(cells.index(z, y, 0)), present);
    });
  }
  const GroupFlags reached =
      has_limit ? present.grown(latitude.spread) : GroupFlags(cells, planes, true);
  const GroupFlags contested = has_limit ? reached.overlaps() : GroupFlags(cells, 1, true);
  if (has_slack) find_slopes(counts, present, contested, team);

  std::optional<ScoreArray> scores;
  if (prediction.scores) scores = prediction.scores->at_cells(cells.steps);
  const WorkerPlanes scratch(team.size(), 2, scores ? scores->samples_in_row() : across);
  if (has_limit && scores) {
    const GroupFlags around = contested.grown(latitude.spread);
    for_each_row(team, cells.shape, [&](int z, int y, int worker) {
      around.each_span(around.row(0, z, y), around.row(0, z, y), [&](int begin, int end) {
        discount_faint_wins(*scores, {z, y, begin}, end, counts.from_point(cells.index(z, y, 0)),
                            scratch[worker]);
        std::uint8_t* is_left = present.row(columns(), z, y);
        std::fill(is_left + begin / kFlagCells, is_left + (end - 1) / kFlagCells + 1, true);
      });
    });
  }
  if (has_limit) {
    shares_ = Buffer<float>(storage.size());
    find_shares(cells, counts, planes, present, contested, latitude.spread,
                {shares_.data(), cells.size}, team);
  }

  for_each_row(team, cells.shape, [&](int z, int y, int worker) {
    const size_t start = cells.index(z, y, 0);
    const Planes row = logits.from_point(start);
    const std::uint8_t* is_contested = contested.row(0, z, y);
    std::fill_n(open + start, across, false);
    contested.each_span(is_contested, is_contested, [&](int begin, int end) {
      cells.find_occupied(prediction.mask, {z, y, begin}, end, open + start);
      if (!scores)
        read_labels({z, y, begin}, end, counts.from_point(start), row, scratch[worker][0]);
    });
    for (int c = 0; scores && c < columns(); ++c) {
      contested.each_span(is_contested, reached.row(c, z, y), [&](int begin, int end) {
        read_scores(*scores, c, {z, y, begin}, end, row[c], scratch[worker]);
      });
    }
    std::vector<int> near;
    near.reserve(columns());
    for (int group = 0, x = 0; x < across; ++group, x += kFlagCells) {
      if (!is_contested[group]) continue;
      const int count = std::min(kFlagCells, across - x);
      near.clear();
      for (int c = 0; c < columns(); ++c) {
        if (reached.row(c, z, y)[group]) {
          near.push_back(c);
        } else {
          count == kFlagCells ? Row<kFlagCells>::all(-kCertain).store(row[c] + x)
                              : static_cast<void>(std::fill_n(row[c] + x, count, -kCertain));
        }
      }
      for (int i = 0; i < count; i += kLanes)
        weigh(start + x + i, std::min(kLanes, count - i), near, logits, open);
    }
  });
}

void CellScores::count_winners(int z, int y, Planes counts, GroupFlags& present) const {
  const int step = cells.steps[2];
  for (int c = 0; c < columns(); ++c) std::fill_n(counts[c], cells.shape[2], 0.0f);
  cells.each_line(z, y, [&](int, int, size_t first) {
    for_each_run(prediction.winners + first, cells.points[2], [&](int label, int begin, int end) {
      const int column = columns_.at(label), low = begin / step, high = (end - 1) / step;
      float* __restrict sums = counts[column];
      for (int x = low; x <= high; ++x) sums[x] += static_cast<float>(step);
      sums[low] -= static_cast<float>(begin - low * step);
      sums[high] -= static_cast<float>(step - (end - high * step));
      std::uint8_t* is_present = present.row(column, z, y);
      std::fill(is_present + low / kFlagCells, is_present + high / kFlagCells + 1, true);
    });
  });
}

void CellScores::read_scores(const ScoreArray& scores, int column, Shape first, int end,
                             float* logits, Planes room) const {
  const int z = first[0], y = first[1], begin = first[2];
  const auto read = [&](int label, int from, int to) {
    scores.read_logits(label, z, y, begin + from, begin + to, logits, room);
  };
  if (owners_.empty()) return read(first_labels_[column], 0, end - begin);
  std::fill(logits + begin, logits + end, kLowest);
  for_each_run(&owners_[column * cells.size + cells.index(z, y, begin)], end - begin, read);
}

// A cell has the mean logits of its points.
void CellScores::read_labels(Shape first, int end, ConstPlanes counts, Planes logits,
                             float* room) const {
  const int begin = first[2], length = end - begin;
  Values per_point(room, length);
  per_point = 0;
  for (int c = 0; c < columns(); ++c) per_point += ConstValues(counts[c] + begin, length);
  const size_t corner = prediction.index(first[0] * cells.steps[0], first[1] * cells.steps[1],
                                         begin * cells.steps[2]);
  for (int x = 0; x < length; ++x) {
    const float margin = prediction.margin_at(corner + size_t{1} * x * cells.steps[2]);
    room[x] = std::min(margin, kCertain / latitude.gain) / std::max(room[x], 1.0f);
  }
  for (int c = 0; c < columns(); ++c) {
    for (int x = 0; x < length; ++x) logits[c][begin + x] = counts[c][begin + x] * room[x];
  }
}

void CellScores::find_slopes(ConstPlanes counts, const GroupFlags& present,
                             const GroupFlags& contested, Team& team) {
  // Shares are level except near the places that two labels reach.
  const Radii wider = {latitude.slack[0] + 2, latitude.slack[1] + 2, latitude.slack[2] + 2};
  const GroupFlags reached = present.grown(wider), sloping = reached.overlaps();
  const Buffer<float> storage(columns() * cells.size);
  const Planes shares{storage.data(), cells.size};
  find_shares(cells, counts, columns(), present, sloping.grown({2, 2, 2}), latitude.slack, shares,
              team);
  slopes_ = Buffer<float>(storage.size());
  const int across = cells.shape[2];
  // At a straight outline, a share changes by 15/16 in a radius.
  const auto per_change = [&](int axis) { return latitude.slack[axis] * (16.0f / 15 / 2); };
  for_each_row(team, cells.shape, [&](int z, int y, int) {
    for (int c = 0; c < columns(); ++c) {
      float* slopes = &slopes_[c * cells.size + cells.index(z, y, 0)];
      contested.each_span(contested.row(0, z, y), contested.row(0, z, y), [&](int begin, int end) {
        std::fill(slopes + begin, slopes + end, 0.0f);
      });
      const auto row = [&](int k, int j) {
        k = std::clamp(k, 0, cells.shape[0] - 1), j = std::clamp(j, 0, cells.shape[1] - 1);
        return shares[c] + cells.index(k, j, 0);
      };
      const float *own = row(z, y), *above = row(z, y - 1), *below = row(z, y + 1);
      const float *before = row(z - 1, y), *behind = row(z + 1, y);
      sloping.each_span(sloping.row(0, z, y), reached.row(c, z, y), [&](int begin, int end) {
        for (int x = std::max(begin, 1); x < std::min(end, across - 1); ++x)
          slopes[x] = own[x + 1] - own[x - 1];
        if (begin == 0) slopes[0] = own[std::min(1, across - 1)] - own[0];
        if (end == across) slopes[end - 1] = own[end - 1] - own[std::max(end - 2, 0)];
        const float wide = per_change(2), high = per_change(1), deep = per_change(0);
        for (int x = begin; x < end; ++x) {
          const float dx = wide * slopes[x], dy = high * (below[x] - above[x]);
          const float dz = deep * (behind[x] - before[x]);
          slopes[x] = std::min(std::sqrt(dx * dx + dy * dy + dz * dz) / kFullSlope, 1.0f);
        }
      });
    }
  });
}

void CellScores::discount_faint_wins(const ScoreArray& scores, Shape first, int end, Planes counts,
                                     Planes room) const {
  float* rest = counts[columns()];
  scores.read_leads(prediction.bias, first[0], first[1], first[2], end, rest, room);
  for (int x = first[2]; x < end; x += kLanes) {
    const int count = std::min(kLanes, end - x);
    const Packet lead = pmul(load_first(rest + x, count), all(latitude.gain / kFaintLead));
    const Packet part = pmin(pmul(lead, lead), all(1));
    Packet total = all(0);
    const bool is_faint = Eigen::internal::predux_min(part) < 1;
    for (int c = 0; is_faint && c < columns(); ++c) {
      const Packet own = load_first(counts[c] + x, count);
      store_first(counts[c] + x, pmul(own, part), count);
      total = padd(total, own);
    }
    store_first(rest + x, pmul(total, psub(all(1), part)), count);
  }
}

// Turns the logits of the `near` columns into what each loses against the best one.
DCRF_FLATTEN void CellScores::weigh(size_t cell, int count, const std::vector<int>& near,
                                    Planes logits, std::uint8_t* open) const {
  const auto logit = [&](int c) {
    const Packet bias = all(prediction.bias[first_labels_[c]]);
    return pmax(padd(load_first(logits[c] + cell, count), bias), all(kLowest));
  };
  const auto standing = [&](int c) {
    return Standing{shares(c) ? load_first(shares(c) + cell, count) : all(1),
                    slopes(c) ? load_first(slopes(c) + cell, count) : all(0)};
  };
  Packet best = all(kLowest), reaching = all(0);
  Standing winner = {all(1), all(0)};
  for (int c : near) {
    const auto [share, slope] = standing(c);
    // A column may be near the group and yet not reach the cell. Then it counts as if it were far.
    const Packet reaches = pcmp_lt(all(0), share), own = pselect(reaches, logit(c), all(kLowest));
    const Packet leads = pcmp_lt(best, own), ties = pcmp_eq(best, own);
    // Taking the least in a tie keeps the result from depending on the labels' order.
    winner.share = pselect(leads, share, pselect(ties, pmin(winner.share, share), winner.share));
    winner.slope = pselect(leads, slope, pselect(ties, pmin(winner.slope, slope), winner.slope));
    best = pmax(best, own);
    reaching = padd(reaching, pand(reaches, all(1)));
  }
  float labels[kLanes];
  store(labels, reaching);
  for (int i = 0; shares_.size() && i < count; ++i) open[cell + i] &= labels[i] > 1;
  for (int c : near) {
    const Packet lead = pmul(psub(best, logit(c)), all(latitude.gain));
    const Standing rival = standing(c);
    const Packet is_out = pcmp_eq(rival.share, all(0));
    const Packet cost = pselect(is_out, all(kCertain), cost_of(latitude, lead, winner, rival));
    store_first(logits[c] + cell, psub(all(0), pmin(cost, all(kCertain))), count);
  }
}

}  // namespace dcrf
