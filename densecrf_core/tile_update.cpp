#include "tile_update.hpp"

#include <iterator>

namespace dcrf {
namespace {

using namespace simd;
using Group = Row<kGroup>;

// Copies a batch's groups from a tile's plane to a chunk. Starts to fetch the `next` batch.
DCRF_FLATTEN void gather(const Batch& batch, const Batch& next, const float* plane, float* chunk) {
  unrolled<Batch::kGroups>([&](int g) {
    simd::prefetch(plane + next.starts[g]);
    Group::load(plane + batch.starts[g]).store(chunk + g * kGroup);
  });
}

struct Range {
  float low, high, contest;
};

// Adds `factor` times the floor to the batches' `q`, and stores that in `kept`, unless it is null.
// Unless `afresh`, `q` is left with the change from what was there.
DCRF_FLATTEN Range take_change(const std::vector<Batch>& batches, const float* floor, float factor,
                               bool afresh, float* q, float* kept) {
  Group low = Group::zero(), high = Group::zero(), contest = Group::zero();
  for (const Batch& batch : batches) {
    for (int g = 0, groups = batch.groups; g < groups; ++g, q += kGroup, floor += kGroup) {
      const int start = batch.starts[g];
      const Group value = Group::load(q).plus(factor, Group::load(floor));
      (afresh ? value : value - Group::load(kept + start)).store(q);
      if (kept) value.store(kept + start);
      low = low.min(value);
      high = high.max(value);
      contest = contest.plus(value, Group::all(1) - value);
    }
  }
  return {lanes_of(low).minCoeff(), lanes_of(high).maxCoeff(), std::abs(lanes_of(contest).sum())};
}

int count_of(const std::vector<int>& labels) { return static_cast<int>(labels.size()); }

class TileUpdate {
 public:
  TileUpdate(Field& field, size_t tile, TileState& state, Desk& desk)
      : field_(field),
        scores_(field.scores),
        messages_(field.messages),
        t_(tile),
        tile_(scores_.tiling().tiles()[tile]),
        state_(state),
        desk_(desk),
        last_(field.iteration == field.request.iterations) {}

  void start() {
    desk_.choice.begin(t_, &field_.importance);
    desk_.choice.price(state_.boost);
    state_.live = desk_.choice.needed();
    state_.sleep.wake_all(desk_.awake);
    desk_.make_room(count_of(state_.live), tile_);
    scores_.starting_q(tile_, scores_.floor(tile_), desk_.floor);
    for (int row = 0; row < count_of(state_.live); ++row) {
      scores_.starting_q(tile_, scores_.view(tile_, state_.live[row], desk_.q[row]), desk_.q[row]);
    }
    splat_change(true);
  }

  void update() {
    LabelChoice& choice = desk_.choice;
    choice.begin(t_, last_ ? nullptr : &field_.importance);
    const Boost boost = field_.iteration == 1 ? choice.expected_boost() : state_.boost;
    if (choice.listens(boost)) {
      for (const Messages& messages : messages_) messages.bound(t_, choice, desk_.messages);
    }

    // The labels are chosen for the last boost, and checked against the new one.
    choice.price(boost);
    bool afresh = !state_.memory.storage || !choice.suffices(state_.live);
    if (!state_.memory.storage) state_.live.clear();
    for (;; afresh = true) {
      afresh ? wake_all() : follow_drift();
      compute();
      choice.price(state_.boost = state_.sleep.boost());
      if (choice.suffices(state_.live) && (state_.memory.is_precise || !needs_precision())) break;
    }
    if (last_) return static_cast<void>(state_.memory = {});
    const bool keeps = state_.sleep.is_worthwhile(rows_per_point());
    if (afresh && !keeps) state_.memory = {};
    const bool narrowed = let_labels_rest(afresh);
    if (narrowed || !desk_.awake.empty()) splat_change(afresh);
    if (!keeps) state_.memory = {};
  }

 private:
  // Adds the labels that are needed, and prepares to compute every point.
  void wake_all() {
    const std::vector<int> needed = desk_.choice.needed(), before = std::exchange(state_.live, {});
    std::set_union(needed.begin(), needed.end(), before.begin(), before.end(),
                   std::back_inserter(state_.live));
    const int rows = count_of(state_.live);
    state_.memory = {};
    state_.memory = new_memory(rows);
    for (int row = 0; row < rows; ++row) {
      state_.memory.logits.push_back(
          scores_.view(tile_, state_.live[row], state_.memory.room[row]));
    }
    find_surplus();
    for (size_t i = 0; i < messages_.size(); ++i) {
      messages_[i].read(t_, state_.live, rows_of(state_.memory.heard[i], i, rows), desk_.messages);
    }
    state_.sleep.wake_all(desk_.awake);
  }

  float rows_per_point() const {
    size_t rows = 0;
    for (const Messages& messages : messages_) rows += messages.lattice().rows_of(t_);
    return 1.0f * rows / tile_.size;
  }

  Memory new_memory(int rows) {
    const size_t stride = plane_stride(tile_.padded_size);
    Memory memory;
    memory.storage = desk_.arena.take(((scores_.keeps_copy() ? 1 : 2) * rows + 1) * stride);
    memory.surplus = memory.storage.get();
    memory.values = Planes{memory.surplus, stride}.from_row(1);
    if (!scores_.keeps_copy()) memory.room = memory.values.from_row(rows);
    for (size_t i = 0; i < messages_.size(); ++i) memory.heard.push_back(take_rows(i, rows));
    return memory;
  }

  // Where repulsion has boosted the resting labels, it would boost a subtraction's rounding too.
  bool needs_precision() const { return state_.boost.largest > 8; }

  // What the starting Q leaves for the resting labels above their floor.
  DCRF_FLATTEN void find_surplus() {
    Memory& memory = state_.memory;
    const int rows = count_of(state_.live), size = tile_.padded_size;
    // Hard labels and the first of two labels have none.
    const bool has_none = desk_.choice.resting(state_.live).peak_excess == 0;
    memory.is_precise = has_none || needs_precision();
    if (memory.is_precise) std::fill_n(memory.surplus, size, 0.0f);
    if (has_none) return;
    if (memory.is_precise) return add_up_surplus();
    const float *floor = scores_.floor(tile_), *base = scores_.base(tile_);
    const float* whole = scores_.whole(tile_);
    const Packet resting = all(static_cast<float>(scores_.labels() - rows));
    for (int p = 0; p < size; p += 2 * kLanes) {
      Packet sum[2];
      const auto q = [&](const float* logits, int i) {
        return exp_below_88(psub(load(logits + p + i * kLanes), load(base + p + i * kLanes)));
      };
      unrolled<2>([&](int i) { sum[i] = pmul(resting, q(floor, i)); });
      for (const float* logits : memory.logits)
        unrolled<2>([&](int i) { sum[i] = padd(sum[i], q(logits, i)); });
      unrolled<2>([&](int i) {
        store(memory.surplus + p + i * kLanes,
              pmax(psub(load(whole + p + i * kLanes), sum[i]), all(0)));
      });
    }
  }

  void add_up_surplus() {
    alignas(64) float floor[kTilePoints], q[kTilePoints];
    const int size = tile_.padded_size;
    scores_.starting_q(tile_, scores_.floor(tile_), floor);
    for (int label = 0; label < scores_.labels(); ++label) {
      if (std::binary_search(state_.live.begin(), state_.live.end(), label)) continue;
      scores_.starting_q(tile_, scores_.view(tile_, label, q), q);
      Values(state_.memory.surplus, size) += Values(q, size) - Values(floor, size);
    }
  }

  // Reads the new messages, and wakes the points that they could move.
  void follow_drift() {
    const int rows = count_of(state_.live);
    Bounds& change = desk_.messages.bounds;
    desk_.drift.reset(rows);
    for (size_t i = 0; i < messages_.size(); ++i) {
      if (!messages_[i].may_have_changed(t_)) continue;
      const Rows heard = rows_of(state_.memory.heard[i], i, rows);
      const Rows now = rows_in_scratch(desk_.rows, heard.count, rows);
      messages_[i].read(t_, state_.live, now, desk_.messages);
      replace_rows(messages_[i].lattice(), t_, heard, now, change);
      for (int row = 0; row < rows; ++row) {
        const float gain = messages_[i].gain(state_.live[row]);
        const float one = gain * change.low[row], other = gain * change.high[row];
        desk_.drift.least[row] += std::min(one, other);
        desk_.drift.greatest[row] += std::max(one, other);
      }
    }
    // A sleeper's label is right, unless a resting one wins, but its Q is not quite.
    const bool wants_q = field_.request.marginals || field_.request.confidence;
    state_.sleep.wake(desk_.drift, desk_.awake);
    if (last_ && (wants_q || state_.sleep.has_sleeping_winner(rows)))
      state_.sleep.wake_all(desk_.awake);
  }

  // Slices the awake points, and takes their softmax.
  void compute() {
    const Memory& memory = state_.memory;
    const int rows = count_of(state_.live);
    desk_.make_room(rows, tile_);
    if (desk_.awake.empty()) return;
    desk_.gains.resize(messages_.size() * rows);
    std::vector<Tap> taps;
    for (size_t i = 0; i < messages_.size(); ++i) {
      float* gains = desk_.gains.data() + i * rows;
      for (int row = 0; row < rows; ++row) gains[row] = messages_[i].gain(state_.live[row]);
      taps.push_back({&messages_[i].lattice(), rows_of(memory.heard[i], i, rows), gains});
    }
    for (size_t b = 0; b < desk_.awake.size(); ++b) {
      const Batch& batch = desk_.awake[b];
      const Planes q = desk_.q.from_point(b * kChunk);
      const Batch& next = desk_.awake[std::min(b + 1, desk_.awake.size() - 1)];
      prefetch(tile_, next, taps);
      for (int row = 0; !last_ && row < rows; ++row) {
        for (int start : batch.starts) simd::prefetch(memory.values[row] + start);
      }
      alignas(64) float floor[kChunk], base[kChunk], surplus[kChunk];
      alignas(64) Verdict verdict;
      for (int row = 0; row < rows; ++row) gather(batch, next, memory.logits[row], q[row]);
      gather(batch, next, scores_.floor(tile_), floor);
      gather(batch, next, scores_.base(tile_), base);
      gather(batch, next, memory.surplus, surplus);
      slice(tile_, batch, taps, q);
      softmax(q, rows, {scores_.labels() - rows, floor, base, surplus}, verdict);
      state_.sleep.record(batch, verdict);
      Row<kChunk>::load(verdict.floor).store(desk_.floor + b * kChunk);
      if (last_) Row<kChunk>::load(verdict.boost).store(desk_.boost + b * kChunk);
      state_.points_computed += batch.groups * kGroup;
      state_.values_computed += size_t{1} * batch.groups * kGroup * rows;
      if (rows > kManyLabels) field_.team.checkpoint(desk_.worker);
    }
  }

  // Drops the live labels that are no longer needed. True if there were any.
  bool let_labels_rest(bool afresh) {
    const std::vector<int> needed = desk_.choice.needed();
    std::vector<int> kept;
    std::set_intersection(needed.begin(), needed.end(), state_.live.begin(), state_.live.end(),
                          std::back_inserter(kept));
    if (kept.size() == state_.live.size() || !desk_.choice.suffices(kept)) return false;
    if (!afresh && width_for(count_of(kept)) == width_for(count_of(state_.live))) return false;

    const std::vector<int> before = std::exchange(state_.live, kept);
    const Numbering numbering(kept, desk_.messages.columns);
    const int rows = count_of(kept), size = tile_.padded_size;
    std::vector<int> new_rows;
    for (int label : before) new_rows.push_back(numbering.columns()[label]);
    new_rows.push_back(rows);
    state_.sleep.renumber(new_rows);
    const auto move_planes = [&](ConstPlanes from, Planes to, size_t points) {
      for (int row = 0; row < count_of(before); ++row) {
        if (new_rows[row] >= 0 && from[row] != to[new_rows[row]])
          std::copy_n(from[row], points, to[new_rows[row]]);
      }
    };
    move_planes(desk_.q, desk_.q, desk_.awake.size() * kChunk);
    if (!state_.memory.storage) return true;

    const Memory old = std::exchange(state_.memory, new_memory(rows));
    if (old.room) move_planes(old.room, state_.memory.room, size);
    for (int row = 0; row < count_of(before); ++row) {
      if (new_rows[row] < 0) continue;
      state_.memory.logits.push_back(old.room ? state_.memory.room[new_rows[row]]
                                              : old.logits[row]);
    }
    if (!afresh) move_planes(old.values, state_.memory.values, size);
    find_surplus();
    for (size_t i = 0; i < messages_.size(); ++i) {
      copy_labels({rows_of(old.heard[i], i, count_of(before)), before.data()}, numbering.columns(),
                  rows_of(state_.memory.heard[i], i, rows));
    }
    return true;
  }

  // Splats the awake points' Q less the floor's: all of it if `afresh`, or else its change.
  void splat_change(bool afresh) {
    Splat &last = field_.splats[t_], &next = state_.next.emplace();
    next.labels = state_.live;
    const int rows = count_of(state_.live);
    const Planes kept = state_.memory.values;
    const float floors = field_.strength.potts ? -1.0f : 0.0f;
    for (int row = 0; row < rows; ++row) {
      const Range range =
          take_change(desk_.awake, desk_.floor, floors, afresh, desk_.q[row], kept[row]);
      next.low.push_back(range.low);
      next.high.push_back(range.high);
      next.contest.push_back(range.contest / tile_.size);
      if (afresh) continue;
      // A sleeper's value is still in the last range.
      const size_t column =
          std::lower_bound(last.labels.begin(), last.labels.end(), state_.live[row]) -
          last.labels.begin();
      const float most = state_.sleep.most_asleep(row);
      next.low[row] = std::min(next.low[row], last.low[column]);
      next.high[row] = std::max(next.high[row], std::min(last.high[column], most));
    }
    // Changes are summed on their own: one by one, they would be rounded away by the large totals.
    const Numbering numbering(next.labels, desk_.messages.columns);
    std::vector<Tap> taps;
    for (size_t i = 0; i < messages_.size(); ++i) {
      if (afresh) release_own_rows(i);
      next.rows.push_back(take_rows(i, rows));
      taps.push_back({&messages_[i].lattice(), rows_of(next.rows[i], i, rows)});
      taps[i].rows.clear();
    }
    for (size_t b = 0; b < desk_.awake.size(); ++b) {
      if (!kept && b + 1 < desk_.awake.size()) prefetch(tile_, desk_.awake[b + 1], taps);
      splat(tile_, desk_.awake[b], desk_.q.from_point(b * kChunk), taps);
    }
    for (size_t i = 0; !afresh && i < messages_.size(); ++i) {
      add_labels(messages_[i].splat_of(t_), numbering.columns(), taps[i].rows);
      release_own_rows(i);
    }
  }

  // Frees what a tile last splatted, unless its neighbours may yet read it.
  void release_own_rows(size_t term) {
    if (!field_.splats[t_].rows.empty() && !messages_[term].is_local())
      field_.splats[t_].rows[term].reset();
  }

  Rows rows_of(const Arena::Lease& lease, size_t term, int columns) const {
    return {lease.get(), messages_[term].lattice().rows_of(t_), columns};
  }
  Arena::Lease take_rows(size_t term, int columns) const {
    return desk_.arena.take(rows_of({}, term, columns).floats());
  }

  Field& field_;
  const Scores& scores_;
  const std::vector<Messages>& messages_;
  size_t t_;
  const Tile& tile_;
  TileState& state_;
  Desk& desk_;
  bool last_;
};

}  // namespace

void start_tile(Field& field, size_t tile, TileState& state, Desk& desk) {
  TileUpdate(field, tile, state, desk).start();
}

void update_tile(Field& field, size_t tile, TileState& state, Desk& desk) {
  TileUpdate(field, tile, state, desk).update();
}

}  // namespace dcrf
