#include "sleeping_field.hpp"

#include <deque>

#include "results.hpp"
#include "tile_update.hpp"

namespace dcrf {
namespace {

using namespace simd;

// Labels at the floor take its very Q, so that ties with live labels stay ties.
DCRF_FLATTEN void read_resting(const Scores& scores, const Tile& tile, int label,
                               const Desk& desk) {
  float* q = desk.spare;
  const float *logits = scores.view(tile, label, q), *least = scores.floor(tile);
  const float *base = scores.base(tile), *floor = desk.floor, *boost = desk.boost;
  for (int p = 0, size = tile.padded_size; p < size; p += kLanes) {
    const Packet logit = load(logits + p), start = exp_below_88(psub(logit, load(base + p)));
    store(q + p,
          pselect(pcmp_eq(logit, load(least + p)), load(floor + p), pmul(start, load(boost + p))));
  }
}

// Moves the awake groups to their places in the tile, and gives each sleeper's winner all its Q.
void put_in_place(const Tile& tile, const TileState& state, const Desk& desk) {
  const int rows = static_cast<int>(state.live.size());
  int awake = 0;
  for (const Batch& batch : desk.awake) awake += batch.groups;
  // Backwards, since no group moves towards the front.
  for (int p = tile.padded_size - kGroup; p >= 0 && awake * kGroup <= p; p -= kGroup) {
    const int last = awake - 1;
    const bool is_awake =
        awake > 0 && desk.awake[last / Batch::kGroups].starts[last % Batch::kGroups] == p;
    const int winner = is_awake || p >= tile.size ? 0 : state.sleep.winner(p);
    const auto fill = [&](float* plane, bool wins) {
      if (is_awake) return Row<kGroup>::load(plane + last * kGroup).store(plane + p);
      std::fill_n(plane + p, kGroup, wins ? 1.0f : 0.0f);
    };
    for (int row = 0; row < rows; ++row) fill(desk.q[row], row == winner);
    fill(desk.boost, false);
    fill(desk.floor, false);
    awake -= is_awake;
  }
}

void write_results(const Field& field, const Tile& tile, const TileState& state, const Desk& desk) {
  const int rows = static_cast<int>(state.live.size()), size = tile.padded_size;
  put_in_place(tile, state, desk);
  // For labels alone, resting ones matter only if one of them can win.
  bool resting_matter = rows < field.scores.labels();
  if (resting_matter && !field.request.marginals) {
    Values best(desk.spare, size);
    best.setZero();
    for (int row = 0; row < rows; ++row) best = best.max(Values(desk.q[row], size));
    const float peak = desk.choice.resting(state.live).peak;
    resting_matter = (Values(desk.boost, size) * (1.01f * peak) - best).maxCoeff() >= 0;
  }
  TileResults results(field.request, tile);
  for (int label = 0, row = 0; label < field.scores.labels(); ++label) {
    if (row < rows && state.live[row] == label) {
      results.add(label, desk.q[row++]);
    } else if (resting_matter) {
      read_resting(field.scores, tile, label, desk);
      results.add(label, desk.spare);
    }
  }
  results.finish();
}

class SleepingField {
 public:
  SleepingField(const Scores& scores, const std::vector<Term>& terms,
                const InferenceRequest& request, Team& team)
      : scores_(scores),
        tiles_(scores.tiling().tiles()),
        field_{scores, request, team, Strength(terms), std::vector<Splat>(tiles_.size()), {}} {
    std::vector<std::vector<float>> gains = gains_of(terms, scores.labels());
    for (size_t i = 0; i < terms.size(); ++i) {
      field_.messages.emplace_back(*terms[i].lattice, std::move(gains[i]), field_.splats, i);
    }
    // At a moving front, errors add up from one iteration to the next.
    const float tolerance = request.tolerance * std::min(1.0f, 10.0f / request.iterations);
    for (const Tile& tile : tiles_) {
      states_.push_back({Sleep(tile, field_.strength.total, tolerance), {}, {}, {1, 1}, {}});
    }
    for (int worker = 0; worker < team.size(); ++worker) {
      Arena& arena = arenas_.emplace_back(
          std::min(scores.tiling().padded_size() * 16, size_t{1} << 19), arenas_);
      desks_.push_back({worker,
                        arena,
                        {scores, field_.strength, tolerance},
                        Messages::Scratch(scores.labels())});
    }
  }

  Work run() {
    Team& team = field_.team;
    weigh_labels();
    team.run(tiles_.size(),
             [this](size_t t, int worker) { start_tile(field_, t, states_[t], desks_[worker]); });
    while (!is_last()) {
      ++field_.iteration;
      publish_splats();
      weigh_labels();
      for (Messages& messages : field_.messages) messages.blur(team);
      if (is_last()) make_room_for_results();
      // To and fro, so that each pass starts with what is still in the cache.
      team.run(
          tiles_.size(), [this](size_t t, int worker) { visit(t, desks_[worker]); },
          field_.iteration % 2);
    }
    Work work{0, 0};
    const double full = 1.0 * scores_.tiling().size() * field_.iteration;
    for (const TileState& state : states_) {
      work.points += state.points_computed / full;
      work.values += state.values_computed / full / scores_.labels();
    }
    return work;
  }

 private:
  bool is_last() const { return field_.iteration == field_.request.iterations; }

  void visit(size_t t, Desk& desk) {
    update_tile(field_, t, states_[t], desk);
    if (is_last()) write_results(field_, tiles_[t], states_[t], desk);
    for (size_t i = 0; i < field_.messages.size(); ++i) {
      field_.messages[i].finish(t, [&](size_t read) {
        if (states_[read].next) field_.splats[read].rows[i].reset();
      });
    }
  }

  // The first iterations, with their many labels, leave much memory idle. Giving it up lowers the
  // peak only if the results' pages are fresh ones.
  void make_room_for_results() {
    if (!field_.request.marginals || !memory_has_grown()) return;
    for (size_t i = 0; i < field_.messages.size(); ++i) {
      if (field_.messages[i].is_local()) continue;
      for (Splat& splat : field_.splats) splat.rows[i].reset();
    }
    for (Arena& arena : arenas_) arena.shed();
    touch_results(field_.request, scores_, field_.team);
  }

  void publish_splats() {
    for (size_t t = 0; t < tiles_.size(); ++t) {
      field_.splats[t].is_new = false;
      if (std::optional<Splat>& next = states_[t].next) {
        field_.splats[t] = std::move(*next);
        next.reset();
      }
    }
  }

  // Gathers from all tiles how much each label matters.
  void weigh_labels() {
    Eigen::ArrayXf &peak = field_.importance.peak, &contest = field_.importance.contest;
    peak = contest = Eigen::ArrayXf::Zero(scores_.labels());
    Presence others;  // For the labels that surveys do not list.
    for (size_t t = 0; t < tiles_.size(); ++t) {
      const TileSurvey& survey = scores_.survey(t);
      const Splat& splat = field_.splats[t];
      const auto [boost, mean_boost] = states_[t].boost;
      const float share = 1.0f * tiles_[t].size / scores_.tiling().size();
      others.peak = std::max(others.peak, survey.presence.back().peak * boost);
      others.contest += share * survey.presence.back().contest * mean_boost;
      for (size_t i = 0; i < survey.labels.size(); ++i) {
        peak[survey.labels[i]] = std::max(peak[survey.labels[i]], survey.presence[i].peak * boost);
        contest[survey.labels[i]] += share * survey.presence[i].contest * mean_boost;
      }
      for (size_t c = 0; c < splat.labels.size(); ++c) {
        peak[splat.labels[c]] =
            std::max(peak[splat.labels[c]], splat.high[c] + survey.peak_floor * boost);
        contest[splat.labels[c]] += share * splat.contest[c];
      }
    }
    // In the next iteration a label may gain from its own messages, and from others' repulsion.
    peak = peak.max(others.peak).min(1.0f);
    contest += others.contest;
    const auto growth = [&](const auto& q) {
      return (field_.strength.repelling + field_.strength.total * q).min(80.0f).exp();
    };
    peak = (peak * growth(peak)).min(1.0f);
    contest = (contest * growth(contest)).min(0.25f);
  }

  const Scores& scores_;
  const std::vector<Tile>& tiles_;
  std::deque<Arena> arenas_;  // Per worker. They outlive all that is taken from them.
  Field field_;
  std::vector<TileState> states_;
  std::vector<Desk> desks_;
};

}  // namespace

bool may_skip(const Scores& scores, const std::vector<Term>& terms) {
  const auto is_diagonal = [&](const Term& term) { return term.is_diagonal(scores.labels()); };
  if (terms.empty() || scores.tiling().size() == 0) return false;
  if (!std::all_of(terms.begin(), terms.end(), is_diagonal)) return false;
  return scores.labels() > 2 || (scores.labels() == 2 && Strength(terms).potts);
}

Work infer_with_skipping(const Scores& scores, const std::vector<Term>& terms,
                         const InferenceRequest& request, Team& team) {
  return SleepingField(scores, terms, request, team).run();
}

}  // namespace dcrf
