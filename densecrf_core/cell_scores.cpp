#include "cell_scores.hpp"

#include <optional>

#include "shares.hpp"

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
  const int planes = columns() + (prediction.scores != nullptr);  // One for what faint wins leave.
  const Buffer<float> storage(needs_counts ? planes * cells.size : 0);
  const Planes counts{storage.data(), cells.size};
  std::optional<ScoreArray> scores;
  if (prediction.scores) scores = prediction.scores->at_cells(cells.steps);
  const WorkerPlanes scratch(team.size(), 5, scores ? scores->samples_in_row() : cells.shape[2]);
  for_each_row(team, cells.shape, [&](int z, int y, int worker) {
    const size_t start = cells.index(z, y, 0);
    const Planes row = logits.from_point(start);
    if (needs_counts) count_winners(z, y, counts.from_point(start));
    if (scores) read_scores(*scores, z, y, row, scratch[worker]);
    if (!scores) read_labels(z, y, counts.from_point(start), row, scratch[worker][0]);
    for (int c = 0; c < columns(); ++c) {
      Values own(row[c], cells.shape[2]);
      own = (own + prediction.bias[first_labels_[c]]).max(kLowest);
    }
  });
  if (has_slack) find_slopes(counts, team);
  if (has_limit) {
    const auto discount = [&](int z, int y, int worker) {
      discount_faint_wins(*scores, z, y, counts.from_point(cells.index(z, y, 0)), scratch[worker]);
    };
    if (scores) for_each_row(team, cells.shape, discount);
    shares_ = Buffer<float>(storage.size());
    find_shares(cells, counts, planes, latitude.spread, {shares_.data(), cells.size}, team);
  }
  for_each_row(team, cells.shape, [&](int z, int y, int) {
    const size_t start = cells.index(z, y, 0);
    weigh_row(start, logits.from_point(start), open + start);
  });
}

void CellScores::count_winners(int z, int y, Planes counts) const {
  const int step = cells.steps[2];
  for (int c = 0; c < columns(); ++c) std::fill_n(counts[c], cells.shape[2], 0.0f);
  cells.each_line(z, y, [&](int, int, size_t first) {
    for_each_run(prediction.winners + first, cells.points[2], [&](int label, int begin, int end) {
      float* __restrict sums = counts[columns_.at(label)];
      const int low = begin / step, high = (end - 1) / step;
      for (int x = low; x <= high; ++x) sums[x] += static_cast<float>(step);
      sums[low] -= static_cast<float>(begin - low * step);
      sums[high] -= static_cast<float>(step - (end - high * step));
    });
  });
}

void CellScores::read_scores(const ScoreArray& scores, int z, int y, Planes logits,
                             Planes room) const {
  const int across = cells.shape[2];
  for (int c = 0; c < columns(); ++c) {
    const auto read = [&](int label, int begin, int end) {
      scores.read_logits(label, z, y, begin, end, logits[c], room);
    };
    if (owners_.empty()) {
      read(first_labels_[c], 0, across);
    } else {
      std::fill_n(logits[c], across, kLowest);
      for_each_run(&owners_[c * cells.size + cells.index(z, y, 0)], across, read);
    }
  }
}

// A cell has the mean logits of its points.
void CellScores::read_labels(int z, int y, ConstPlanes counts, Planes logits, float* room) const {
  const int across = cells.shape[2];
  Values per_point(room, across);
  per_point = 0;
  for (int c = 0; c < columns(); ++c) per_point += ConstValues(counts[c], across);
  const size_t first = prediction.index(z * cells.steps[0], y * cells.steps[1], 0);
  for (int x = 0; x < across; ++x) {
    const float margin = prediction.margin_at(first + size_t{1} * x * cells.steps[2]);
    room[x] = std::min(margin, kCertain / latitude.gain) / std::max(room[x], 1.0f);
  }
  for (int c = 0; c < columns(); ++c) {
    Values(logits[c], across) = ConstValues(counts[c], across) * per_point;
  }
}

void CellScores::find_slopes(ConstPlanes counts, Team& team) {
  const Buffer<float> storage(columns() * cells.size);
  const Planes shares{storage.data(), cells.size};
  find_shares(cells, counts, columns(), latitude.slack, shares, team);
  slopes_ = Buffer<float>(storage.size());
  const int across = cells.shape[2];
  // At a straight outline, a share changes by 15/16 in a radius.
  const auto per_change = [&](int axis) { return latitude.slack[axis] * (16.0f / 15 / 2); };
  for_each_row(team, cells.shape, [&](int z, int y, int) {
    for (int c = 0; c < columns(); ++c) {
      const auto row = [&](int k, int j) {
        k = std::clamp(k, 0, cells.shape[0] - 1), j = std::clamp(j, 0, cells.shape[1] - 1);
        return ConstValues(shares[c] + cells.index(k, j, 0), across);
      };
      const ConstValues own = row(z, y);
      Values slope(&slopes_[c * cells.size + cells.index(z, y, 0)], across);
      slope[0] = own[std::min(1, across - 1)] - own[0];
      slope[across - 1] = own[across - 1] - own[std::max(across - 2, 0)];
      if (across > 2) slope.segment(1, across - 2) = own.tail(across - 2) - own.head(across - 2);
      slope = (per_change(2) * slope).square() +
              (per_change(1) * (row(z, y + 1) - row(z, y - 1))).square() +
              (per_change(0) * (row(z + 1, y) - row(z - 1, y))).square();
      slope = (slope.sqrt() / kFullSlope).min(1.0f);
    }
  });
}

void CellScores::discount_faint_wins(const ScoreArray& scores, int z, int y, Planes counts,
                                     Planes room) const {
  const int across = cells.shape[2];
  float* rest = counts[columns()];
  scores.read_leads(prediction.bias, z, y, rest, room);
  for (int x = 0; x < across; x += kLanes) {
    const int count = std::min(kLanes, across - x);
    const Packet lead = pmul(load_first(rest + x, count), all(latitude.gain / kFaintLead));
    const Packet part = pmin(pmul(lead, lead), all(1));
    Packet total = all(0);
    for (int c = 0; c < columns(); ++c) {
      const Packet own = load_first(counts[c] + x, count);
      store_first(counts[c] + x, pmul(own, part), count);
      total = padd(total, own);
    }
    store_first(rest + x, pmul(total, psub(all(1), part)), count);
  }
}

// Turns a row's logits into what each label loses against the best one.
void CellScores::weigh_row(size_t start, Planes logits, std::uint8_t* open) const {
  for (int x = 0; x < cells.shape[2]; x += kLanes) {
    const int count = std::min(kLanes, cells.shape[2] - x);
    const auto standing = [&](int c) {
      return Standing{shares(c) ? load_first(shares(c) + start + x, count) : all(1),
                      slopes(c) ? load_first(slopes(c) + start + x, count) : all(0)};
    };
    Packet best = all(kLowest), reaching = all(0);
    Standing winner = {all(1), all(0)};
    for (int c = 0; c < columns(); ++c) {
      const Packet own = load_first(logits[c] + x, count);
      const auto [share, slope] = standing(c);
      const Packet leads = pcmp_lt(best, own), ties = pcmp_eq(best, own);
      // Taking the least in a tie keeps the result from depending on the labels' order.
      winner.share = pselect(leads, share, pselect(ties, pmin(winner.share, share), winner.share));
      winner.slope = pselect(leads, slope, pselect(ties, pmin(winner.slope, slope), winner.slope));
      best = pmax(best, own);
      reaching = padd(reaching, pand(pcmp_lt(all(0), share), all(1)));
    }
    float labels[kLanes];
    store(labels, reaching);
    bool is_any_open = false;
    for (int i = 0; i < count; ++i) is_any_open |= open[x + i] &= labels[i] > 1 || !shares(0);
    for (int c = 0; c < columns(); ++c) {
      Packet cost = all(0);
      if (is_any_open) {
        const Packet lead = pmul(psub(best, load_first(logits[c] + x, count)), all(latitude.gain));
        const Standing rival = standing(c);
        const Packet is_out = pand(pcmp_eq(rival.share, all(0)), pcmp_lt(all(0), lead));
        cost = pselect(is_out, all(kCertain), cost_of(latitude, lead, winner, rival));
      }
      store_first(logits[c] + x, psub(all(0), pmin(cost, all(kCertain))), count);
    }
  }
}

}  // namespace dcrf
