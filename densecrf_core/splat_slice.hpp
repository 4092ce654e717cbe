// The two steps of the filter that touch points. Each takes one batch of a tile's points.
#pragma once

#include "lattice.hpp"
#include "rows.hpp"

namespace dcrf {

// Up to a chunk of points, as groups from anywhere in one tile. In planes they are consecutive.
struct Batch {
  static constexpr int kGroups = kChunk / kGroup;

  // The chunk that starts at a tile's point `first`.
  static Batch chunk(int first) {
    Batch batch{kGroups, {}};
    for (int i = 0; i < kGroups; ++i) batch.starts[i] = first + i * kGroup;
    return batch;
  }

  int groups;
  int starts[kGroups];  // Those past `groups` are valid, but unused.
};

// A tile's rows in one lattice. All taps of one call have the same columns.
struct Tap {
  const Lattice* lattice;
  Rows rows;
  const float* gains = nullptr;  // For the slice: a factor per column, or null for ones.
};

// Starts to fetch the simplices of a batch that comes soon.
void prefetch(const Tile& tile, const Batch& batch, const std::vector<Tap>& taps);

// Adds `values` to the taps' rows.
void splat(const Tile& tile, const Batch& batch, ConstPlanes values, const std::vector<Tap>& taps,
           Direction direction = Direction::kForward);

// Adds the taps' rows to `values`, or if not `adds` replaces those. Then there must be a tap.
void slice(const Tile& tile, const Batch& batch, const std::vector<Tap>& taps, Planes values,
           Direction direction = Direction::kForward, bool adds = true);

}  // namespace dcrf
