#include "sleep.hpp"

#include <cmath>

#include "simd.hpp"

namespace dcrf {
namespace {

// The most by which a sleeper's Q may be off, times the strength of the terms.
constexpr float kSleepError = 5e-3f;
// Points with more doubt than this over the strength can amplify a change, so they never sleep.
constexpr float kCalm = 0.2f;
// The doubt is a difference from one, so it is not known below this.
constexpr float kLeastDoubt = 1.2e-7f;
// The share of a tile's points that must be sure for sleep to pay. Following the drift takes two
// more passes over the tile's lattice rows, so each row per point asks for more.
constexpr float kLeastSure = 1 / 3.0f, kSurePerRow = 0.45f;

// Lists the groups that `wakes`, with no branch on it.
template <class Wakes>
void list_groups(int groups, std::vector<Batch>& batches, Wakes wakes) {
  batches.assign(groups / Batch::kGroups + 1, {Batch::kGroups, {}});
  size_t count = 0;
  for (int g = 0; g < groups; ++g) {
    batches[count / Batch::kGroups].starts[count % Batch::kGroups] = g * kGroup;
    count += wakes(g);
  }
  batches.resize((count + Batch::kGroups - 1) / Batch::kGroups);
  if (count % Batch::kGroups) batches.back().groups = count % Batch::kGroups;
}

// The largest of `values` times `sign`, with each one left out in turn.
class LargestOther {
 public:
  LargestOther(const std::vector<float>& values, float sign) {
    for (float value : values) {
      second_ = std::max(second_, std::min(first_, sign * value));
      first_ = std::max(first_, sign * value);
    }
  }
  float without(float value) const { return value == first_ ? second_ : first_; }

 private:
  float first_ = 0, second_ = 0;
};

}  // namespace

Sleep::Sleep(const Tile& tile, float strength, float tolerance)
    : groups_((tile.size + kGroup - 1) / kGroup),
      most_doubt_(std::min(0.25f, kCalm * std::sqrt(tolerance) / std::max(strength, 4.0f))),
      most_error_(kSleepError * tolerance / std::max(strength, 4.0f)) {}

DCRF_FLATTEN void Sleep::wake(const Drift& drift, std::vector<Batch>& awake) {
  struct Factors {
    float grown, shrunk, boost;
  };
  const LargestOther rise(drift.greatest, 1), fall(drift.least, -1);
  const auto growth = [](float x) { return std::exp(std::min(x, 30.0f)); };
  std::vector<Factors> by_winner(drift.least.size() + 1, {1, 1, 1});
  for (size_t row = 0; row < drift.least.size(); ++row) {
    const float up = drift.greatest[row], down = -drift.least[row];
    by_winner[row + 1] = {growth(rise.without(up) + down), 1 / growth(up + fall.without(down)),
                          growth(down)};
  }
  sleepers_.assign(by_winner.size(), 0);
  const float most_error = most_error_;
  list_groups(static_cast<int>(groups_.size()), awake, [&](int g) {
    Group& group = groups_[g];
    const Factors factors = by_winner[group.winner + 1];
    group.grown *= factors.grown;
    group.shrunk *= factors.shrunk;
    group.boost *= factors.boost;
    const bool sleeps = (group.winner >= 0) &
                        (group.doubt * std::max(group.grown - 1, 1 - group.shrunk) <= most_error);
    sleepers_[(group.winner + 1) * sleeps] = true;
    return !sleeps;
  });
}

void Sleep::wake_all(std::vector<Batch>& awake) {
  sleepers_.clear();
  list_groups(static_cast<int>(groups_.size()), awake, [](int) { return true; });
}

DCRF_FLATTEN void Sleep::record(const Batch& batch, const Verdict& verdict) {
  using Points = Eigen::Map<const Eigen::Array<float, kGroup, 1>>;
  for (int g = 0; g < batch.groups; ++g) {
    const Points winner(verdict.winner + g * kGroup);
    const float doubt = Points(verdict.doubt + g * kGroup).maxCoeff() + kLeastDoubt;
    const bool sure = ((winner - winner[0]).abs().maxCoeff() == 0) & (doubt <= most_doubt_);
    groups_[batch.starts[g] / kGroup] = {doubt, Points(verdict.boost + g * kGroup).maxCoeff(), 1, 1,
                                         (static_cast<int>(winner[0]) + 1) * sure - 1};
  }
}

void Sleep::renumber(const std::vector<int>& rows) {
  for (Group& group : groups_) {
    if (group.winner >= 0) group.winner = rows[group.winner];
  }
  if (sleepers_.empty()) return;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (rows[row] >= 0) sleepers_[rows[row] + 1] = sleepers_[row + 1];
  }
}

Boost Sleep::boost() const {
  Boost all{0, 0};
  for (const Group& group : groups_)
    all = {std::max(all.largest, group.boost), all.mean + group.boost};
  return {all.largest, all.mean / groups_.size()};
}

bool Sleep::is_worthwhile(float rows_per_point) const {
  const size_t sure = std::count_if(groups_.begin(), groups_.end(),
                                    [](const Group& group) { return group.winner >= 0; });
  return sure >= std::max(kLeastSure, kSurePerRow * rows_per_point) * groups_.size();
}

}  // namespace dcrf
