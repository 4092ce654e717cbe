#include "join_tiles.hpp"

#include <optional>

#include "simd.hpp"

namespace dcrf {
namespace {

using Key = std::uint64_t;

constexpr size_t kPartItems = 4096;  // Items in one part of the lines, roughly.

// Compares keys, which have more than one word if `Wide`.
template <bool Wide>
struct KeyOrder {
  static constexpr size_t words() { return Wide ? kWideKeyWords : 1; }
  // The sign of a + step - b. Word 0 wraps around, so it only tells apart what else would be equal.
  static int compare(const Key* a, const Key* b, const Key* step = nullptr) {
    const auto sign = [&](int word) {
      const Key moved = a[word] + (step ? step[word] : 0);
      return (moved > b[word]) - (moved < b[word]);
    };
    if constexpr (Wide) return 4 * sign(1) + 2 * sign(2) + sign(0);
    return sign(0);
  }
};

// Makes parts of consecutive buckets, and returns the first bucket of each and the end.
std::vector<size_t> list_shares(Lattice& lattice, const Buckets& buckets,
                                const FoundVertices& found) {
  std::vector<size_t> rows(buckets.count()), part_of(buckets.count()), firsts;
  for (const TileVertices& tile : found.tiles) {
    for (const TileVertices::Run& run : tile.runs) rows[run.bucket] += run.rows;
  }
  // Enough parts to share out, each long enough to stream and short enough to stay in the cache.
  const size_t part_rows = std::clamp<size_t>(lattice.rows() / 16, 8192, 32768);
  for (size_t bucket = 0, held = part_rows; bucket < buckets.count(); held += rows[bucket++]) {
    if (held >= part_rows) firsts.push_back(bucket), held = 0;
    part_of[bucket] = firsts.size() - 1;
  }
  lattice.parts.resize(firsts.size());
  for (size_t t = 0; t < found.tiles.size(); ++t) {
    size_t row = 0;
    for (const TileVertices::Run& run : found.tiles[t].runs) {
      std::vector<Share>& shares = lattice.parts[part_of[run.bucket]].shares;
      if (shares.empty() || shares.back().tile != t || shares.back().end != row)
        shares.push_back({t, row, row});
      shares.back().end = row += run.rows;
    }
  }
  firsts.push_back(buckets.count());
  return firsts;
}

// Sorts by `bits` bits from bit `low` up. Returns whichever array holds the result.
Key* radix_sort(Key* items, Key* spare, size_t count, int low, int bits) {
  constexpr int kMostBits = 11;
  const int most = std::clamp(bits_to_hold(static_cast<double>(count)) - 2, 6, kMostBits);
  for (int passes = (bits + most - 1) / most; passes > 0; --passes, std::swap(items, spare)) {
    const int digit_bits = (bits + passes - 1) / passes;
    const Key mask = (Key{1} << digit_bits) - 1;
    std::uint32_t places[1 << kMostBits];
    std::fill_n(places, mask + 1, 0);
    for (size_t i = 0; i < count; ++i) ++places[items[i] >> low & mask];
    for (std::uint32_t digit = 0, next = 0; digit <= mask; ++digit)
      next += std::exchange(places[digit], next);
    for (size_t i = 0; i < count; ++i) spare[places[items[i] >> low & mask]++] = items[i];
    low += digit_bits, bits -= digit_bits;
  }
  return items;
}

// One worker's means to number the vertices of a part.
template <bool Wide>
class PartSorter {
 public:
  PartSorter(Lattice& lattice, KeyOrder<Wide> order, const FoundVertices& found)
      : lattice_(lattice), order_(order), found_(found) {}

  // Sets the part's rows to their vertices, counted from zero. Writes those vertices' keys, which
  // lie from `least` up to `end`, and returns their count.
  size_t number(const Part& part, size_t rows, Key least, Key end, Key* keys) {
    const int row_bits = bits_to_hold(static_cast<double>(lattice_.rows()));
    const int key_bits = bits_to_hold(static_cast<double>(end - least) * (1 + 1e-9));
    if (Wide || row_bits + key_bits > 64) return number_by_comparing(part, keys);
    if (items_.size() < 2 * rows) items_ = Buffer<Key>(3 * rows);
    Key* items = items_.data();
    for_each_row(part,
                 [&](const Key* key, size_t row) { *items++ = (*key - least) << row_bits | row; });
    items = radix_sort(items_.data(), items, rows, row_bits, key_bits);
    std::uint32_t* vertices = lattice_.row_vertices.data();
    size_t count = 0;
    Key last = ~Key{0};
    for (size_t i = 0; i < rows; ++i) {
      const Key key = (items[i] >> row_bits) + least;
      count += key != std::exchange(last, key);
      keys[count - 1] = key;
      vertices[items[i] & ((Key{1} << row_bits) - 1)] = static_cast<std::uint32_t>(count - 1);
    }
    return count;
  }

 private:
  template <class Visit>
  void for_each_row(const Part& part, Visit visit) const {
    for (const Share& share : part.shares) {
      const Key* keys = found_.tiles[share.tile].keys;
      const size_t first = lattice_.tile_rows[share.tile];
      for (size_t row = share.begin, end = share.end; row < end; ++row)
        visit(keys + row * order_.words(), first + row);
    }
  }

  size_t number_by_comparing(const Part& part, Key* keys) const {
    std::vector<std::pair<const Key*, size_t>> items;
    for_each_row(part, [&](const Key* key, size_t row) { items.emplace_back(key, row); });
    std::sort(items.begin(), items.end(), [this](const auto& a, const auto& b) {
      return order_.compare(a.first, b.first) < 0;
    });
    size_t count = 0;
    for (size_t i = 0; i < items.size(); ++i) {
      if (i == 0 || order_.compare(items[i - 1].first, items[i].first) != 0) {
        std::copy_n(items[i].first, order_.words(), keys + count++ * order_.words());
      }
      lattice_.row_vertices[items[i].second] = static_cast<std::uint32_t>(count - 1);
    }
    return count;
  }

  Lattice& lattice_;
  KeyOrder<Wide> order_;
  const FoundVertices& found_;
  Buffer<Key> items_;
};

// Returns the vertices' keys in order.
template <bool Wide>
Buffer<Key> number_vertices(Lattice& lattice, KeyOrder<Wide> order, const Buckets& buckets,
                            FoundVertices found, Team& team) {
  const std::vector<size_t> first_buckets = list_shares(lattice, buckets, found);
  std::vector<Part>& parts = lattice.parts;
  std::vector<size_t> first_rows = {0};
  for (const Part& part : parts) {
    first_rows.push_back(first_rows.back());
    for (const Share& share : part.shares) first_rows.back() += share.end - share.begin;
  }
  const size_t words = order.words();
  lattice.row_vertices = Buffer<std::uint32_t>(lattice.rows() + kLookAhead);
  std::fill_n(&lattice.row_vertices[lattice.rows()], kLookAhead, 0);
  Buffer<Key> keys(lattice.rows() * words);
  std::vector<std::optional<PartSorter<Wide>>> sorters(team.size());
  team.run(parts.size(), [&](size_t i, int worker) {
    if (!sorters[worker]) sorters[worker].emplace(lattice, order, found);
    parts[i].end = sorters[worker]->number(
        parts[i], first_rows[i + 1] - first_rows[i], buckets.first_key(first_buckets[i]),
        buckets.first_key(first_buckets[i + 1]), &keys[first_rows[i] * words]);
  });
  for (Part& part : parts) {
    part.begin = lattice.vertices;
    part.end = lattice.vertices += part.end;
  }
  team.run(parts.size() + 1, [&](size_t task, int) {
    // One task closes the gaps between the parts' keys, and the others make the numbers global.
    for (size_t i = 1; task == 0 && i < parts.size(); ++i) {
      std::memmove(&keys[parts[i].begin * words], &keys[first_rows[i] * words],
                   (parts[i].end - parts[i].begin) * words * sizeof(Key));
    }
    if (task == 0) return;
    const auto first = static_cast<std::uint32_t>(parts[task - 1].begin);
    for (const Share& share : parts[task - 1].shares) {
      std::uint32_t* vertices = &lattice.row_vertices[lattice.tile_rows[share.tile]];
      for (size_t row = share.begin; row < share.end; ++row) vertices[row] += first;
    }
  });
  return keys;
}

// One worker's means to string the vertices into lines.
template <bool Wide>
class LineBuilder {
 public:
  LineBuilder(KeyOrder<Wide> order, const Key* keys, size_t vertices)
      : order_(order),
        keys_(keys),
        vertices_(vertices),
        links_(vertices + kStreams),
        notes_(vertices) {}

  template <class Checkpoint>
  Lines build(const KeyCode& code, int axis, Checkpoint checkpoint) {
    // The blur is the same both ways, so lines run the way that keys rise.
    std::vector<Key> step(order_.words()), middle(order_.words(), Key{1} << 63);
    for (size_t word = 0; word < step.size(); ++word)
      step[word] = code.step(static_cast<int>(word), axis);
    if (order_.compare(middle.data(), middle.data(), step.data()) < 0) {
      for (Key& word : step) word = 0 - word;
    }
    const size_t links = find_links(step.data());
    checkpoint();
    return string_links(links);
  }

 private:
  struct Link {
    std::uint32_t from, to;
  };
  // A merge waits for each comparison, so several run side by side.
  static constexpr int kStreams = 4;

  // Lists the neighbours in ascending order, and counts them.
  DCRF_FLATTEN size_t find_links(const Key* steps) {
    const KeyOrder<Wide> order = order_;
    const Key *keys = keys_, own_step = steps[0], *step = Wide ? steps : &own_step;
    const size_t vertices = vertices_;
    const auto sign = [&](size_t from, size_t to) {
      return order.compare(keys + from * order.words(), keys + to * order.words(), step);
    };
    size_t from[kStreams], to[kStreams], ends[kStreams];
    Link *first[kStreams], *found[kStreams];
    for (int s = 0; s < kStreams; ++s) {
      to[s] = from[s] = vertices * s / kStreams;
      ends[s] = vertices * (s + 1) / kStreams;
      found[s] = first[s] = &links_[from[s] + s];
      for (size_t jump = size_t{1} << bits_to_hold(static_cast<double>(vertices)); jump > 0;
           jump /= 2) {
        if (to[s] + jump < vertices && sign(from[s], to[s] + jump) >= 0) to[s] += jump;
      }
    }
    const auto advance = [&](int s) {
      const int side = sign(from[s], to[s]);
      *found[s] = {static_cast<std::uint32_t>(from[s]), static_cast<std::uint32_t>(to[s])};
      found[s] += side == 0;
      from[s] += side <= 0;
      to[s] += side >= 0;
    };
    const auto safe_steps = [&](int s) { return std::min(ends[s] - from[s], vertices - to[s]); };
    for (;;) {
      size_t steps_left = vertices;
      simd::unrolled<kStreams>([&](int s) { steps_left = std::min(steps_left, safe_steps(s)); });
      if (steps_left == 0) break;
      for (; steps_left > 0; --steps_left) simd::unrolled<kStreams>(advance);
    }
    size_t count = 0;
    simd::unrolled<kStreams>([&](int s) {
      while (safe_steps(s) > 0) advance(s);
      std::memmove(&links_[count], first[s], (found[s] - first[s]) * sizeof(Link));
      count += found[s] - first[s];
    });
    return count;
  }

  Lines string_links(size_t count) {
    const Link* links = links_.data();
    // Per vertex: how many follow it in its line; later, with kLinked, its place in the list.
    std::uint32_t* notes = notes_.data();
    std::fill_n(notes, vertices_, 0);
    size_t line_count = 0;
    for (size_t i = count; i-- > 0;) {
      line_count += notes[links[i].to] == 0;
      notes[links[i].from] = notes[links[i].to] + 1;
    }
    if (count + line_count >= kLinked) throw std::bad_alloc();
    Lines lines{Buffer<std::uint32_t>(count + line_count), {0}};
    std::uint32_t *items = lines.items.data(), end = 0;
    for (size_t first = 0; first < count; first += kPartItems / 4) {
      for (size_t i = first, last = std::min(count, first + kPartItems / 4); i < last; ++i) {
        const auto [from, to] = links[i];
        const std::uint32_t note = notes[from], follows = 0 - note / kLinked;
        const std::uint32_t place = (note & ~kLinked & follows) | (end & ~follows);
        end += (note + 1) & ~follows;
        items[place] = from | (note & kLinked);
        items[place + 1] = to | kLinked;
        notes[to] = (place + 1) | kLinked;
      }
      if (end - lines.cuts.back() >= kPartItems) lines.cuts.push_back(end);
    }
    if (end > lines.cuts.back()) lines.cuts.push_back(end);
    return lines;
  }

  KeyOrder<Wide> order_;
  const Key* keys_;
  size_t vertices_;
  Buffer<Link> links_;
  Buffer<std::uint32_t> notes_;
};

template <bool Wide>
void join(Lattice& lattice, const KeyCode& code, const Buckets& buckets, FoundVertices found,
          Team& team) {
  const KeyOrder<Wide> order{};
  const Buffer<Key> keys = number_vertices(lattice, order, buckets, std::move(found), team);
  lattice.lines.resize(lattice.corners);
  std::vector<std::optional<LineBuilder<Wide>>> builders(team.size());
  team.run(lattice.corners, [&](size_t axis, int worker) {
    if (!builders[worker]) builders[worker].emplace(order, keys.data(), lattice.vertices);
    lattice.lines[axis] =
        builders[worker]->build(code, static_cast<int>(axis), [&] { team.checkpoint(worker); });
  });
}

}  // namespace

void join_tiles(Lattice& lattice, const KeyCode& code, const Buckets& buckets, FoundVertices found,
                Team& team) {
  (code.words() > 1 ? join<true> : join<false>)(lattice, code, buckets, std::move(found), team);
}

}  // namespace dcrf
