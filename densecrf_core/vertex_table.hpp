// Hash tables from a vertex's key to its row: one within a tile, and one across tiles.
// `Wide` says whether keys have more than one word.
#pragma once

#include <atomic>
#include <cstdint>

#include "simd.hpp"
#include "simplex.hpp"

namespace dcrf {

constexpr size_t kBatch = 1024;
constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

inline int bits_to_hold(double count) {
  int bits = 1;
  while (static_cast<double>(std::uint64_t{1} << bits) < count) ++bits;
  return bits;
}

template <bool Wide>
struct KeyWidth {
  int stored_words;
  size_t words() const { return Wide ? stored_words : 1; }
  // Zero if the keys are the same.
  std::uint64_t difference(const std::uint64_t* a, const std::uint64_t* b) const {
    std::uint64_t bits = 0;
    for (size_t word = 0; word < words(); ++word) bits |= a[word] ^ b[word];
    return bits;
  }
};

// Numbers distinct keys from zero, in order of first appearance.
template <bool Wide>
class LocalVertices {
 public:
  static constexpr int kCapacity = 0xFFFF;

  LocalVertices(int words, size_t most_keys)
      : width_{words},
        bits_(bits_to_hold(2.0 * std::min<size_t>(most_keys, kCapacity))),
        slots_(size_t{1} << bits_),
        keys_((std::min<size_t>(most_keys, kCapacity) + 1) * words) {
    clear();
  }

  int size() const { return size_; }
  const std::uint64_t* keys() const { return keys_.data(); }

  void clear() {
    std::fill(slots_.begin(), slots_.end(), kEmpty);
    size_ = 0;
  }

  // `keys` is [word][count].
  void number(const std::uint64_t* keys, size_t count, std::uint16_t* __restrict numbers) {
    const KeyWidth<Wide> width = width_;
    const size_t words = width.words(), last_slot = slots_.size() - 1;
    const int shift = 64 - bits_;
    std::uint16_t* __restrict slots = slots_.data();
    std::uint64_t* known = keys_.data();
    size_t size = size_;
    for (size_t i = 0; i < count; ++i) {
      // Whether a key is new is too random to predict. So it is stored as if it were, and the only
      // branch is for a collision.
      std::uint64_t* key = known + size * words;
      size_t slot = keys[i] * kGoldenRatio >> shift;
      for (size_t word = 0; word < words; ++word) key[word] = keys[word * count + i];
      size_t number = std::min<size_t>(slots[slot], size);
      while (width.difference(known + number * words, key)) {
        slot = (slot + 1) & last_slot;
        number = std::min<size_t>(slots[slot], size);
      }
      size += slots[slot] == kEmpty;
      numbers[i] = slots[slot] = static_cast<std::uint16_t>(number);
    }
    size_ = static_cast<int>(size);
  }

 private:
  static constexpr std::uint16_t kEmpty = 0xFFFF;

  KeyWidth<Wide> width_;
  int bits_, size_ = 0;
  Buffer<std::uint16_t> slots_;
  Buffer<std::uint64_t> keys_;
};

// Maps each key to the lowest row that has it, in whatever order threads insert them. It is a view
// of its slots: a loop works on a copy, whose fields can then stay in registers.
template <bool Wide>
class VertexTable {
 public:
  using Slots = Buffer<std::atomic<std::uint32_t>>;

  // `keys` holds `rows` keys and one spare, which an empty slot points to.
  VertexTable(const KeyCode& code, const std::uint64_t* keys, size_t rows, Slots& slots, Team& team)
      : width_{code.words()}, keys_(keys), none_(static_cast<std::uint32_t>(rows)) {
    // Where nearly every key occurs, as on a plain grid, the key itself is the slot. That has no
    // collisions, and keeps neighbours close in memory.
    const bool direct = code.key_count() <= std::min(4.0 * rows, 0x1p32);
    shift_ = 64 - bits_to_hold(direct ? code.key_count() : 2.0 * rows);
    multiplier_ = direct ? std::uint64_t{1} << shift_ : kGoldenRatio;
    slots = Slots(size_t{1} << (64 - shift_));
    slots_ = slots.data();
    last_slot_ = slots.size() - 1;
    const size_t part = std::min<size_t>(slots.size(), 1 << 16);
    team.run(slots.size() / part, [part, first = slots_, none = none_](size_t task, int) {
      for (size_t i = 0; i < part; ++i) new (first + task * part + i) std::atomic(none);
    });
  }

  std::uint32_t none() const { return none_; }
  size_t words() const { return width_.words(); }
  const std::uint64_t* key(size_t row) const { return keys_ + row * words(); }
  size_t home(std::uint64_t first_word) const { return first_word * multiplier_ >> shift_; }
  void prefetch(size_t slot) const { simd::prefetch(slots_ + slot); }
  std::uint32_t at(size_t slot) const { return slots_[slot].load(std::memory_order_relaxed); }

  // A finer hash, for a bitmap of the keys that may be present.
  size_t marks() const { return 4 * (last_slot_ + 1); }
  size_t mark(std::uint64_t first_word) const { return first_word * multiplier_ >> (shift_ - 2); }

  // Returns the row's slot, which holds its owner once all rows are in.
  size_t insert(std::uint32_t row) const {
    for (size_t slot = home(*key(row));; slot = after(slot)) {
      for (std::uint32_t seen = at(slot); settles(seen, key(row));) {
        if (seen <= row || slots_[slot].compare_exchange_weak(seen, row)) return slot;
      }
    }
  }

  // Finds the rows, or none(), of up to kBatch keys. They probe in rounds, so that their cache
  // misses overlap and no branch depends on one.
  EIGEN_ALWAYS_INLINE void find(const std::uint64_t* wanted, size_t count,
                                std::uint32_t* rows) const {
    size_t slots[kBatch], open[kBatch];
    for (size_t i = 0; i < count; ++i) {
      open[i] = i;
      prefetch(slots[i] = home(wanted[i * words()]));
    }
    while (count > 0) {
      for (size_t n = 0; n < count; ++n) simd::prefetch(key(rows[open[n]] = at(slots[n])));
      size_t still_open = 0;
      for (size_t n = 0; n < count; ++n) {
        const size_t i = open[still_open] = open[n];
        slots[still_open] = after(slots[n]);
        still_open += !settles(rows[i], &wanted[i * words()]);
      }
      count = still_open;
    }
  }

 private:
  size_t after(size_t slot) const { return (slot + 1) & last_slot_; }
  // Whether a probe that finds `row` ends there: the slot is empty, or it holds the key.
  bool settles(std::uint32_t row, const std::uint64_t* wanted) const {
    return std::min<std::uint64_t>(row ^ none_, width_.difference(key(row), wanted)) == 0;
  }

  KeyWidth<Wide> width_;
  const std::uint64_t* keys_;
  std::uint32_t none_;
  int shift_;
  std::uint64_t multiplier_;
  std::atomic<std::uint32_t>* slots_;
  size_t last_slot_;
};

}  // namespace dcrf
