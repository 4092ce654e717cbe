// The first half of building a lattice: each tile finds its own vertices, in a small hash table.
#pragma once

#include "lattice.hpp"
#include "simplex.hpp"

namespace dcrf {

// Cuts the keys into equal ranges, in their order.
class Buckets {
 public:
  static constexpr size_t kMost = 1024;

  Buckets(const KeyCode& code, size_t points);

  size_t count() const { return count_; }
  size_t of(const std::uint64_t* key) const {
    return std::min<std::uint64_t>(key[word_] >> shift_, count_ - 1);
  }
  std::uint64_t first_key(size_t bucket) const { return std::uint64_t{bucket} << shift_; }

 private:
  int word_, shift_ = 0;
  size_t count_;
};

// A tile's rows are in the order of their buckets, so that they meet the other tiles' in long runs.
struct TileVertices {
  struct Run {
    std::uint32_t bucket, rows;
  };
  std::vector<Run> runs;
  const std::uint64_t* keys = nullptr;  // Per row.
};

struct FoundVertices {
  std::vector<TileVertices> tiles;
  std::vector<std::vector<Buffer<std::uint64_t>>> storage;  // Per worker: what the keys lie in.
};

// Sets the lattice's weights and rows.
FoundVertices find_tile_vertices(Lattice& lattice, const KeyCode& code, const Buckets& buckets,
                                 Team& team);

}  // namespace dcrf
