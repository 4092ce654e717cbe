#include "tile_vertices.hpp"

#include <atomic>
#include <optional>

#include "simd.hpp"

namespace dcrf {
namespace {

constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
constexpr size_t kMostSlotsPerPoint = 16;

// Numbers distinct keys from zero, in order of first appearance. `Wide` says whether keys have more
// than one word.
template <bool Wide>
class KeyTable {
 public:
  // If keys are `dense`, each one below that has a slot of its own. Zero says that they are not.
  KeyTable(size_t most_keys, size_t dense)
      : bits_(bits_to_hold(2.0 * most_keys)),
        is_dense_(dense > 0),
        slots_(is_dense_ ? dense : size_t{1} << bits_),
        keys_((most_keys + 1) * words()) {
    std::fill(slots_.begin(), slots_.end(), kEmpty);
  }

  static constexpr size_t words() { return Wide ? kWideKeyWords : 1; }
  size_t size() const { return size_; }
  const std::uint64_t* key(size_t number) const { return &keys_[number * words()]; }

  void clear() {
    if (!is_dense_) std::fill(slots_.begin(), slots_.end(), kEmpty);
    for (size_t i = 0; is_dense_ && i < size_; ++i) slots_[keys_[i]] = kEmpty;
    size_ = 0;
  }

  // `keys` is [word][count].
  void number(const std::uint64_t* keys, size_t count, std::uint16_t* __restrict numbers) {
    if (is_dense_) return number_directly(keys, count, numbers);
    const size_t words = this->words(), last_slot = slots_.size() - 1;
    const int shift = 64 - bits_;
    std::uint16_t* __restrict slots = slots_.data();
    std::uint64_t* known = keys_.data();
    size_t size = size_;
    const bool expects_old = !Wide && size > 0 && last_added_ * 8 < count;
    for (size_t i = 0; i < count; ++i) {
      size_t slot = keys[i] * kGoldenRatio >> shift;
      if (expects_old && slots[slot] != kEmpty && known[slots[slot]] == keys[i]) {
        numbers[i] = slots[slot];
        continue;
      }
      // In a sparse lattice, whether a key is new is too random to predict. So it is stored as if
      // it were, and the only branch is for a collision.
      std::uint64_t* key = known + size * words;
      for (size_t word = 0; word < words; ++word) key[word] = keys[word * count + i];
      const auto differs = [&](size_t number) {
        std::uint64_t bits = 0;
        for (size_t word = 0; word < words; ++word)
          bits |= known[number * words + word] ^ key[word];
        return bits != 0;
      };
      size_t number = std::min<size_t>(slots[slot], size);
      while (differs(number)) {
        slot = (slot + 1) & last_slot;
        number = std::min<size_t>(slots[slot], size);
      }
      size += slots[slot] == kEmpty;
      numbers[i] = slots[slot] = static_cast<std::uint16_t>(number);
    }
    last_added_ = size - size_;
    size_ = size;
  }

 private:
  static constexpr std::uint16_t kEmpty = 0xFFFF;

  void number_directly(const std::uint64_t* keys, size_t count, std::uint16_t* __restrict numbers) {
    std::uint16_t* __restrict slots = slots_.data();
    std::uint64_t* __restrict known = keys_.data();
    size_t size = size_;
    for (size_t i = 0, last = slots_.size() - 1; i < count; ++i) {
      const size_t key = known[size] = std::min<std::uint64_t>(keys[i], last), found = slots[key];
      numbers[i] = slots[key] = static_cast<std::uint16_t>(std::min(found, size));
      size += found == kEmpty;
    }
    size_ = size;
  }

  int bits_;
  bool is_dense_;
  size_t size_ = 0, last_added_ = 0;
  Buffer<std::uint16_t> slots_;
  Buffer<std::uint64_t> keys_;
};

// One worker's means to find the vertices of a tile.
template <bool Wide>
class TileBuilder {
 public:
  TileBuilder(Lattice& lattice, const KeyCode& code, const Buckets& buckets, size_t dense_keys)
      : lattice_(lattice),
        code_(code),
        buckets_(buckets),
        per_chunk_(lattice.corners * kChunk),
        per_tile_(size_t{1} * lattice.corners * lattice.tiling.largest_tile()),
        features_(1, lattice.features.count(), lattice.tiling.largest_tile()),
        simplices_(lattice.features.count()),
        table_(std::min<size_t>(kRowsPerBase, per_tile_), dense_keys),
        chunk_keys_(code.words() * per_chunk_),
        numbers_(per_tile_),
        rows_(std::min<size_t>(kRowsPerBase, per_tile_)) {}

  // Writes each row's key to `keys`, which must have room for one per corner. Returns their count.
  template <class Checkpoint>
  size_t build(const Tile& tile, std::uint64_t* keys, TileVertices& found, Checkpoint checkpoint) {
    found.keys = keys;
    lattice_.features.read(tile, features_[0]);
    size_t rows = 0;
    // With many features an index runs out of bits. Numbering afresh costs only some more rows.
    for (int first = 0, p = 0; p < tile.padded_size; first = p) {
      for (; p < tile.padded_size && table_.size() + per_chunk_ <= kRowsPerBase; p += kChunk) {
        simplices_.locate(features_[0].from_point(p));
        lattice_.set_weights(tile.offset + p, simplices_.weights());
        for (int word = 0; word < code_.words(); ++word) {
          simplices_.write_keys(code_.origin(word), code_.steps(word),
                                &chunk_keys_[word * per_chunk_]);
        }
        table_.number(chunk_keys_.data(), per_chunk_, &numbers_[p * lattice_.corners]);
      }
      order_rows(keys + rows * code_.words(), found);
      for (; first < p; first += kChunk) {
        std::uint16_t* numbers = &numbers_[first * lattice_.corners];
        const std::uint16_t* row_of = rows_.data();
        for (size_t i = 0, count = per_chunk_; i < count; i += 8) {
          simd::unrolled<8>([&](int n) { numbers[i + n] = row_of[numbers[i + n]]; });
        }
        lattice_.set_rows(tile.offset + first, numbers, rows);
      }
      rows += table_.size();
      table_.clear();
      checkpoint();
    }
    return rows;
  }

 private:
  // Gives each of the table's numbers its row, by a counting sort.
  void order_rows(std::uint64_t* keys, TileVertices& found) {
    const Buckets buckets = buckets_;
    const size_t count = table_.size(), words = table_.words();
    std::uint16_t* rows = rows_.data();
    std::uint32_t firsts[Buckets::kMost] = {};
    for (size_t i = 0; i < count; ++i)
      rows[i] = static_cast<std::uint16_t>(firsts[buckets.of(table_.key(i))]++);
    for (std::uint32_t bucket = 0, next = 0; bucket < buckets.count(); ++bucket) {
      if (firsts[bucket] > 0) found.runs.push_back({bucket, firsts[bucket]});
      next += std::exchange(firsts[bucket], next);
    }
    for (size_t i = 0; i < count; ++i) {
      const std::uint64_t* key = table_.key(i);
      rows[i] += static_cast<std::uint16_t>(firsts[buckets.of(key)]);
      for (size_t word = 0; word < words; ++word) keys[rows[i] * words + word] = key[word];
    }
  }

  Lattice& lattice_;
  const KeyCode& code_;
  const Buckets& buckets_;
  size_t per_chunk_, per_tile_;
  WorkerPlanes features_;
  Simplices simplices_;
  KeyTable<Wide> table_;
  Buffer<std::uint64_t> chunk_keys_;
  Buffer<std::uint16_t> numbers_, rows_;
};

template <bool Wide>
FoundVertices find(Lattice& lattice, const KeyCode& code, const Buckets& buckets, Team& team) {
  const std::vector<Tile>& tiles = lattice.tiling.tiles();
  FoundVertices found{std::vector<TileVertices>(tiles.size()), {}};
  found.storage.resize(team.size());
  std::vector<std::optional<TileBuilder<Wide>>> builders(team.size());
  std::vector<size_t> used(team.size()), rows(tiles.size());
  // As in a volume's Gaussian, whose keys would also crowd together in a hash table.
  const bool is_dense =
      !Wide && code.last_key() < kMostSlotsPerPoint * lattice.tiling.size() / team.size();
  std::atomic<size_t> key_bytes{0};
  team.run(tiles.size(), [&](size_t t, int worker) {
    if (!builders[worker])
      builders[worker].emplace(lattice, code, buckets, is_dense ? code.last_key() + 1 : 0);
    // Blocks double, since only the large ones are cheap to touch.
    std::vector<Buffer<std::uint64_t>>& blocks = found.storage[worker];
    const size_t room = size_t{1} * tiles[t].padded_size * lattice.corners * code.words();
    if (blocks.empty() || used[worker] + room > blocks.back().size()) {
      blocks.emplace_back(std::max(
          2 * room, blocks.empty() ? 0 : std::min<size_t>(4 * blocks.back().size(), 1 << 21)));
      used[worker] = 0;
    }
    rows[t] = builders[worker]->build(tiles[t], &blocks.back()[used[worker]], found.tiles[t],
                                      [&] { team.checkpoint(worker); });
    used[worker] += rows[t] * code.words();
    require_memory(key_bytes += rows[t] * code.words() * sizeof(std::uint64_t));  // For their copy.
  });
  lattice.tile_rows = {0};
  for (size_t count : rows) lattice.tile_rows.push_back(lattice.rows() + count);
  if (lattice.rows() >= kLinked) throw std::bad_alloc();
  return found;
}

}  // namespace

Buckets::Buckets(const KeyCode& code, size_t points) : word_(code.first_ordered_word()) {
  const size_t wanted = std::clamp<size_t>(points / 256, 1, kMost);
  while (code.last_key() >> shift_ >= wanted) ++shift_;
  count_ = (code.last_key() >> shift_) + 1;
}

FoundVertices find_tile_vertices(Lattice& lattice, const KeyCode& code, const Buckets& buckets,
                                 Team& team) {
  return (code.words() > 1 ? find<true> : find<false>)(lattice, code, buckets, team);
}

}  // namespace dcrf
