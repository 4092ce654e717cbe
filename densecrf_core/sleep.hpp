// Decides which of a tile's points an iteration computes.
//
// If the winner at a point has Q = 1 - doubt, and the messages then move against it by d, no
// label's Q moves by more than doubt * (exp(d) - 1). So a point that is sure of its label sleeps,
// and keeps its Q, until the drift of its tile's messages could have moved it.
#pragma once

#include <vector>

#include "label_choice.hpp"
#include "softmax.hpp"
#include "splat_slice.hpp"

namespace dcrf {

// How far the messages to each of a tile's labels have moved, at any of its points, in one
// iteration. The last entry is for the resting labels, and stays zero.
struct Drift {
  void reset(size_t labels) {
    least.assign(labels + 1, 0);
    greatest.assign(labels + 1, 0);
  }
  std::vector<float> least, greatest;
};

class Sleep {
 public:
  // `strength` is the most that the messages to a label can come to.
  Sleep(const Tile& tile, float strength, float tolerance);

  // Sets `awake` to the groups that must be computed after this drift, or to all groups.
  void wake(const Drift& drift, std::vector<Batch>& awake);
  void wake_all(std::vector<Batch>& awake);

  // Notes what a batch has come to.
  void record(const Batch& batch, const Verdict& verdict);
  // Row i is now rows[i], or -1 if it has come to rest.
  void renumber(const std::vector<int>& rows);

  Boost boost() const;
  // Whether enough groups could sleep to repay keeping their Q and the tile's lattice rows.
  bool is_worthwhile(float rows_per_point) const;
  // The row that surely wins at all points of the group that starts at `point`, or -1.
  int winner(int point) const { return groups_[point / kGroup].winner; }
  // The most that a row's Q can be at a point that was left asleep.
  float most_asleep(int row) const { return has_sleeping_winner(row) ? 1 : most_doubt_; }
  bool has_sleeping_winner(int row) const { return sleepers_[row + 1]; }

 private:
  struct Group {
    float doubt, boost;   // The largest among its points.
    float grown, shrunk;  // Since it was computed, its doubt has changed by a factor between these.
    int winner;
  };

  std::vector<Group> groups_;
  std::vector<int> sleepers_;  // Per winner plus one: whether a group was left asleep.
  float most_doubt_, most_error_;
};

}  // namespace dcrf
