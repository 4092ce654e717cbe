#include "lattice.hpp"

#include <cmath>
#include <numeric>
#include <optional>

#include "connect_rows.hpp"
#include "filter_bank.hpp"
#include "vertex_table.hpp"

namespace dcrf {
namespace {

using Keys = std::vector<std::uint64_t>;

// One worker's means to find the vertices of a tile.
template <bool Wide>
class TileBuilder {
 public:
  TileBuilder(Lattice& lattice, const KeyCode& code)
      : lattice_(lattice),
        code_(code),
        features_(1, lattice.features.count(), lattice.tiling.largest_tile()),
        simplices_(lattice.features.count()),
        chunk_keys_(size_t{1} * code.words() * lattice.corners * kChunk, 0),
        vertices_(code.words(), size_t{1} * lattice.corners * lattice.tiling.largest_tile()) {}

  // Writes the tile's weights and rows, counted from zero. Returns each row's key.
  template <class Checkpoint>
  Keys build(const Tile& tile, Checkpoint checkpoint) {
    const int corners = lattice_.corners, per_chunk = corners * kChunk;
    Keys keys;
    const auto flush = [&] {
      keys.insert(keys.end(), vertices_.keys(),
                  vertices_.keys() + vertices_.size() * code_.words());
      vertices_.clear();
      checkpoint();
    };
    lattice_.features.read(tile, features_[0]);
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      const size_t chunk = (tile.offset + p) / kChunk;
      // With many features 16 bits run out. Numbering afresh costs only some more ghosts.
      if (vertices_.size() + per_chunk > vertices_.kCapacity) flush();
      lattice_.base_rows[chunk] = static_cast<std::uint32_t>(keys.size() / code_.words());
      simplices_.locate(features_[0].from_point(p));
      simplices_.write_weights(&lattice_.weights[chunk * per_chunk]);
      for (int word = 0; word < code_.words(); ++word) {
        simplices_.write_keys(code_, word, &chunk_keys_[word * per_chunk]);
      }
      vertices_.number(chunk_keys_.data(), per_chunk, &lattice_.corner_rows[chunk * per_chunk]);
    }
    flush();
    return keys;
  }

 private:
  Lattice& lattice_;
  const KeyCode& code_;
  WorkerPlanes features_;
  Simplices simplices_;
  Keys chunk_keys_;
  LocalVertices<Wide> vertices_;
};

// Gives every tile its rows. Returns their keys, and a spare one.
template <bool Wide>
Buffer<std::uint64_t> find_rows(Lattice& lattice, const KeyCode& code, Team& team) {
  const std::vector<Tile>& tiles = lattice.tiling.tiles();
  const size_t words = code.words();
  std::vector<Keys> tile_keys(tiles.size());
  std::atomic<size_t> key_bytes{0};
  std::vector<std::optional<TileBuilder<Wide>>> builders(team.size());
  team.run(tiles.size(), [&](size_t t, int worker) {
    if (!builders[worker]) builders[worker].emplace(lattice, code);
    tile_keys[t] = builders[worker]->build(tiles[t], [&] { team.checkpoint(worker); });
    require_memory(key_bytes += tile_keys[t].size() * sizeof(std::uint64_t));  // For their copy.
  });

  lattice.tile_rows = {0};
  for (const Keys& keys : tile_keys)
    lattice.tile_rows.push_back(lattice.rows() + keys.size() / words);
  if (lattice.rows() >= kLinked) throw std::bad_alloc();

  Buffer<std::uint64_t> keys((lattice.rows() + 1) * words);
  std::fill(keys.end() - words, keys.end(), ~std::uint64_t{0});
  team.run(tiles.size(), [&](size_t t, int) {
    const Keys own = std::move(tile_keys[t]);
    std::copy(own.begin(), own.end(), &keys[lattice.tile_rows[t] * words]);
    for (int p = 0; p < tiles[t].padded_size; p += kChunk) {
      lattice.base_rows[(tiles[t].offset + p) / kChunk] +=
          static_cast<std::uint32_t>(lattice.tile_rows[t]);
    }
  });
  return keys;
}

// Filters ones to get each point's total weight n, and normalizes by it.
void normalize(Lattice& lattice, Team& team) {
  const std::vector<Tile>& tiles = lattice.tiling.tiles();
  const Normalization kind = lattice.normalization;
  FilterBank bank({&lattice}, 1);
  const std::vector<float> ones(lattice.tiling.largest_tile(), 1.0f);
  team.run(tiles.size(), [&](size_t t, int) { bank.splat(t, {ones.data(), 0}); });
  bank.blur(team);

  const bool one_sided = kind == Normalization::kBefore || kind == Normalization::kAfter;
  Buffer<float> scale(one_sided ? lattice.tiling.padded_size() : 0);
  std::vector<float> largest(team.size(), 1.0f);
  team.run(tiles.size(), [&](size_t t, int worker) {
    alignas(64) float totals[kTilePoints];  // Eigen rounds an unaligned head differently.
    bank.slice_tile(t, 0, {totals, 0});
    simd::Values n(totals, tiles[t].padded_size);
    if (one_sided) {
      simd::Values(&scale[tiles[t].offset], n.size()) = n.inverse();
    } else if (kind == Normalization::kNone) {
      largest[worker] = std::max(largest[worker], n.maxCoeff());
    } else {
      n = n.sqrt().inverse();
      float* weights = &lattice.weights[tiles[t].offset * lattice.corners];
      with_corners(lattice.corners, [&](auto corners) {
        for (int p = 0, size = tiles[t].padded_size; p < size; ++p) {
          for (int m = 0; m < corners; ++m) weights[p * corners + m] *= totals[p];
        }
      });
    }
  });
  lattice.scale = std::move(scale);
  lattice.gain = *std::max_element(largest.begin(), largest.end());
}

}  // namespace

Lattice::Lattice(const Tiling& tiling, Features given, Normalization normalization, Runtime runtime)
    : tiling(tiling),
      features(std::move(given)),
      normalization(normalization),
      corners(features.count() + 1),
      blur_correction(1 / (1 + std::ldexp(1.0f, -features.count()))),
      weights(tiling.padded_size() * corners),
      corner_rows(tiling.padded_size() * corners),
      base_rows(tiling.padded_size() / kChunk),
      lines(corners) {
  require_memory(weights.size() * (sizeof(float) + sizeof(std::uint16_t)));
  Team team(runtime, tiling.padded_size());
  const KeyCode code(features);
  const auto find = code.words() > 1 ? find_rows<true> : find_rows<false>;
  connect_rows(*this, code, find(*this, code, team).data(), team);
  normalize(*this, team);
}

float Lattice::factor(Normalization side, size_t point) const {
  if (normalization != Normalization::kSymmetric) return normalization == side ? scale[point] : 1;
  const float* first = &weights[point * corners];
  return std::accumulate(first, first + corners, 0.0f);  // They summed to one.
}

}  // namespace dcrf
