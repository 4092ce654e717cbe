#include "lattice.hpp"

#include <cmath>
#include <numeric>
#include <optional>

#include "filter_bank.hpp"
#include "vertex_table.hpp"

namespace dcrf {
namespace {

using Keys = std::vector<std::uint64_t>;

constexpr size_t kPartSize = 8192;  // Items in one part of a PartedList, roughly.
constexpr size_t kSlotsAhead = 32;  // Hash slots are prefetched this many keys early.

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
  Keys build(const Tile& tile) {
    const int corners = lattice_.corners, per_chunk = corners * kChunk;
    Keys keys;
    const auto flush = [&] {
      keys.insert(keys.end(), vertices_.keys(),
                  vertices_.keys() + vertices_.size() * code_.words());
      vertices_.clear();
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
  std::vector<std::optional<TileBuilder<Wide>>> builders(team.size());
  team.run(tiles.size(), [&](size_t t, int worker) {
    if (!builders[worker]) builders[worker].emplace(lattice, code);
    tile_keys[t] = builders[worker]->build(tiles[t]);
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

template <bool Wide>
Buffer<std::uint32_t> find_owners(const Lattice& lattice, VertexTable<Wide>& table, Team& team) {
  Buffer<std::uint32_t> owners(lattice.rows());
  const size_t tiles = lattice.tiling.tiles().size();
  team.run(tiles, [&](size_t t, int) {
    for (size_t row = lattice.tile_rows[t], end = lattice.tile_rows[t + 1]; row < end; ++row) {
      if (row + 2 * kSlotsAhead < end) {
        table.prefetch(table.home(*table.key(row + 2 * kSlotsAhead)));
        simd::prefetch(table.key(table.at(table.home(*table.key(row + kSlotsAhead)))));
      }
      owners[row] = static_cast<std::uint32_t>(table.insert(static_cast<std::uint32_t>(row)));
    }
  });
  team.run(tiles, [&](size_t t, int) {
    for (size_t row = lattice.tile_rows[t], end = lattice.tile_rows[t + 1]; row < end; ++row) {
      owners[row] = table.at(owners[row]);
    }
  });
  return owners;
}

// Groups the ghosts by their owner's part, and keeps them in row order within it.
PartedList<Ghost> list_ghosts(const Buffer<std::uint32_t>& owners) {
  Buffer<std::uint32_t> rows(owners.size() + 1);
  size_t count = 0;
  for (std::uint32_t row = 0; row < owners.size(); ++row) {
    rows[count] = row;
    count += owners[row] != row;
  }
  PartedList<Ghost> ghosts{Buffer<Ghost>(count),
                           std::vector<size_t>(owners.size() / kPartSize + 2)};
  for (size_t i = 0; i < count; ++i) ++ghosts.cuts[owners[rows[i]] / kPartSize + 1];
  std::partial_sum(ghosts.cuts.begin(), ghosts.cuts.end(), ghosts.cuts.begin());
  std::vector<size_t> ends = ghosts.cuts;
  for (size_t i = 0; i < count; ++i) {
    const std::uint32_t owner = owners[rows[i]];
    ghosts.items[ends[owner / kPartSize]++] = {owner, rows[i]};
  }
  return ghosts;
}

// One worker's means to string the vertices into lines.
template <bool Wide>
class LineBuilder {
 public:
  LineBuilder(const VertexTable<Wide>& table, const Buffer<std::uint32_t>& owners, Team& team,
              int worker)
      : table_(table),
        owners_(owners),
        team_(team),
        worker_(worker),
        next_(owners.size()),
        starts_(owners.size() + 1),
        has_previous_(owners.size() + 1) {}

  Lines build(const KeyCode& code, int axis) {
    const size_t links = link(code, axis);
    size_t line_count = 0;
    for (size_t i = 0; i < links; ++i) {
      const std::uint32_t row = starts_[line_count] = starts_[i];
      line_count += !has_previous_[row];
    }
    Lines lines{Buffer<std::uint32_t>(links + line_count), {0}};
    std::uint32_t* items = lines.items.data();
    size_t count = 0;
    for (size_t first = 0; first < line_count; first += kBatch) {
      const size_t batch = std::min(kBatch, line_count - first);
      size_t places[kBatch] = {};
      walk(first, batch, [&](size_t line, std::uint32_t) { ++places[line]; });
      for (size_t line = 0; line < batch; ++line) {
        items[count] = starts_[first + line];
        const size_t followers = places[line];
        places[line] = count + 1;
        count += 1 + followers;
        if (count - lines.cuts.back() >= kPartSize || first + line + 1 == line_count) {
          lines.cuts.push_back(count);
          team_.checkpoint(worker_);
        }
      }
      walk(first, batch,
           [&](size_t line, std::uint32_t row) { items[places[line]++] = row | kLinked; });
    }
    return lines;
  }

 private:
  // Visits what follows the start of `count` lines. They advance side by side, so that their cache
  // misses overlap and their ends need no branch.
  template <class Visit>
  void walk(size_t first, size_t count, Visit visit) const {
    const std::uint32_t* next = next_.data();
    const std::uint32_t none = table_.none();
    std::uint32_t lines[kBatch], rows[kBatch];
    for (std::uint32_t i = 0; i < count; ++i) {
      lines[i] = i;
      rows[i] = next[starts_[first + i]];
    }
    while (count > 0) {
      size_t going_on = 0;
      for (size_t i = 0; i < count; ++i) {
        const std::uint32_t line = lines[i], row = rows[i];
        visit(line, row);
        lines[going_on] = line;
        rows[going_on] = next[row];
        going_on += next[row] != none;
      }
      count = going_on;
    }
  }

  // Finds each owner's next vertex. Lists in starts_ those that have one, and counts them.
  size_t link(const KeyCode& code, int axis) {
    const size_t words = table_.words(), rows = owners_.size();
    Keys wanted(kBatch * words);
    std::fill(has_previous_.begin(), has_previous_.end(), false);
    size_t links = 0;
    for (size_t first = 0; first < rows; first += kBatch) {
      if (first % (kBatch * 1024) == 0) team_.checkpoint(worker_);
      std::uint32_t batch[kBatch], found[kBatch];
      size_t count = 0;
      for (size_t row = first; row < std::min(first + kBatch, rows); ++row) {
        batch[count] = static_cast<std::uint32_t>(row);
        count += owners_[row] == row;
      }
      for (size_t i = 0; i < count; ++i) {
        for (size_t word = 0; word < words; ++word) {
          wanted[i * words + word] = table_.key(batch[i])[word] + code.step(int(word), axis);
        }
      }
      table_.find(wanted.data(), count, found);
      for (size_t i = 0; i < count; ++i) {
        const std::uint32_t next = found[i];
        next_[batch[i]] = next;
        has_previous_[next] = true;
        starts_[links] = batch[i];
        links += next != table_.none();
      }
    }
    return links;
  }

  const VertexTable<Wide>& table_;
  const Buffer<std::uint32_t>& owners_;
  Team& team_;
  int worker_;
  Buffer<std::uint32_t> next_, starts_;
  Buffer<bool> has_previous_;
};

template <bool Wide>
void build(Lattice& lattice, const KeyCode& code, Team& team) {
  const Buffer<std::uint64_t> keys = find_rows<Wide>(lattice, code, team);
  VertexTable<Wide> table(code, keys.data(), lattice.rows(), team);
  const Buffer<std::uint32_t> owners = find_owners(lattice, table, team);
  std::vector<std::optional<LineBuilder<Wide>>> builders(team.size());
  team.run(lattice.corners + 1, [&](size_t axis, int worker) {
    if (axis == lattice.lines.size()) {
      lattice.ghosts = list_ghosts(owners);
      return;
    }
    if (!builders[worker]) builders[worker].emplace(table, owners, team, worker);
    lattice.lines[axis] = builders[worker]->build(code, static_cast<int>(axis));
  });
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
    float totals[kTilePoints];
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
  Team team(runtime, tiling.padded_size());
  const KeyCode code(features);
  if (code.words() > 1) {
    build<true>(*this, code, team);
  } else {
    build<false>(*this, code, team);
  }
  normalize(*this, team);
}

float Lattice::factor(Normalization side, size_t point) const {
  if (normalization != Normalization::kSymmetric) return normalization == side ? scale[point] : 1;
  const float* first = &weights[point * corners];
  return std::accumulate(first, first + corners, 0.0f);  // They summed to one.
}

}  // namespace dcrf
