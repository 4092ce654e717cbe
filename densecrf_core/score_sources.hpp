// Where the unary term comes from. A source gives logits for one label of one tile on demand, so
// coarse scores and hard labels never become a labels x points array.
#pragma once

#include <memory>
#include <vector>

#include "tiling.hpp"

namespace dcrf {

class ScoreSource {
 public:
  virtual ~ScoreSource() = default;
  // Writes the logits in tile order, padded.
  virtual void read(const Tile& tile, int label, float* plane) const = 0;
  // Ascending. In this tile, all other labels have the same logits as one another.
  virtual std::vector<int> distinct_labels(const Tile& tile, int labels) const;
};

enum class ScoreKind { kLogits, kProbabilities, kEnergies };

// Per axis, where each point falls on a score array's own grid.
using SamplePositions = std::array<std::vector<double>, 3>;

// `values` is [label][z][y][x] of `shape`, and is borrowed. It is interpolated at `positions`, or
// if they are empty it covers the points exactly.
std::unique_ptr<ScoreSource> array_source(const float* values, Shape shape, ScoreKind kind,
                                          const SamplePositions& positions);

}  // namespace dcrf
