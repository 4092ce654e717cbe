#include "connect_rows.hpp"

#include <numeric>
#include <optional>

#include "vertex_table.hpp"

namespace dcrf {
namespace {

constexpr size_t kPartSize = 8192;  // Items in one part of a PartedList, roughly.
constexpr size_t kSlotsAhead = 32;  // Hash slots are prefetched this many keys early.

template <bool Wide>
Buffer<std::uint32_t> find_owners(const Lattice& lattice, const VertexTable<Wide>& shared,
                                  Team& team) {
  Buffer<std::uint32_t> found(lattice.rows());
  const auto for_each_row = [&](auto visit) {
    team.run(lattice.tiling.tiles().size(), [&](size_t t, int) {
      const VertexTable<Wide> table = shared;
      std::uint32_t* owners = found.data();
      for (size_t row = lattice.tile_rows[t], end = lattice.tile_rows[t + 1]; row < end; ++row) {
        owners[row] = static_cast<std::uint32_t>(visit(table, owners, row, end));
      }
    });
  };
  for_each_row([](const VertexTable<Wide>& table, const std::uint32_t*, size_t row, size_t end) {
    if (row + 2 * kSlotsAhead < end) {
      table.prefetch(table.home(*table.key(row + 2 * kSlotsAhead)));
      simd::prefetch(table.key(table.at(table.home(*table.key(row + kSlotsAhead)))));
    }
    return table.insert(static_cast<std::uint32_t>(row));
  });
  for_each_row([](const VertexTable<Wide>& table, const std::uint32_t* slots, size_t row, size_t) {
    return table.at(slots[row]);
  });
  return found;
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

// The owners, and a bitmap of their keys. In a sparse lattice most neighbours are missing, and the
// bitmap tells so from the cache.
struct Vertices {
  template <bool Wide>
  Vertices(const VertexTable<Wide> table, const Buffer<std::uint32_t>& owners)
      : rows(owners.size() + 1), marked(table.marks() / 64 + 1) {
    size_t found = 0;
    for (std::uint32_t row = 0; row < table.none(); ++row) {
      rows[found] = row;
      found += owners[row] == row;
    }
    count = found;
    std::fill(marked.begin(), marked.end(), 0);
    for (size_t i = 0; i < found; ++i) {
      const size_t mark = table.mark(*table.key(rows[i]));
      marked[mark / 64] |= std::uint64_t{1} << mark % 64;
    }
  }

  Buffer<std::uint32_t> rows;
  size_t count;
  Buffer<std::uint64_t> marked;
};

// One worker's means to string the vertices into lines.
template <bool Wide>
class LineBuilder {
 public:
  LineBuilder(const VertexTable<Wide>& table, const Vertices& vertices, Team& team, int worker)
      : table_(table),
        vertices_(vertices),
        team_(team),
        worker_(worker),
        next_(table.none()),
        starts_(vertices.count + 1),
        has_previous_(table.none() + size_t{1}) {}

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
      std::uint32_t following[kBatch];
      for (size_t i = 0; i < count; ++i) following[i] = next[rows[i]];
      for (size_t i = 0; i < count; ++i) visit(lines[i], rows[i]);
      size_t going_on = 0;
      for (size_t i = 0; i < count; ++i) {
        lines[going_on] = lines[i];
        rows[going_on] = following[i];
        going_on += following[i] != none;
      }
      count = going_on;
    }
  }

  // Finds each vertex's next one. Lists in starts_ those that have one, and counts them.
  size_t link(const KeyCode& code, int axis) {
    const VertexTable<Wide> table = table_;
    const size_t words = table.words(), vertices = vertices_.count;
    const std::uint64_t step = code.step(0, axis);
    const std::uint32_t* rows = vertices_.rows.data();
    const std::uint64_t* marked = vertices_.marked.data();
    std::uint32_t *next = next_.data(), *starts = starts_.data();
    bool* has_previous = has_previous_.data();
    std::fill(has_previous_.begin(), has_previous_.end(), false);
    const Buffer<std::uint64_t> wanted(kBatch * words);
    size_t links = 0;
    for (size_t first = 0; first < vertices; first += kBatch) {
      if (first % (kBatch * 256) == 0) team_.checkpoint(worker_);
      std::uint32_t batch[kBatch], found[kBatch];
      size_t count = 0;
      for (size_t i = first, end = std::min(first + kBatch, vertices); i < end; ++i) {
        const std::uint32_t row = batch[count] = rows[i];
        const size_t mark = table.mark(wanted[count * words] = *table.key(row) + step);
        for (size_t word = 1; word < words; ++word) {
          wanted[count * words + word] = table.key(row)[word] + code.step(int(word), axis);
        }
        next[row] = table.none();
        count += marked[mark / 64] >> mark % 64 & 1;
      }
      table.find(wanted.data(), count, found);
      for (size_t i = 0; i < count; ++i) {
        next[starts[links] = batch[i]] = found[i];
        has_previous[found[i]] = true;
        links += found[i] != table.none();
      }
    }
    return links;
  }

  const VertexTable<Wide>& table_;
  const Vertices& vertices_;
  Team& team_;
  int worker_;
  Buffer<std::uint32_t> next_, starts_;
  Buffer<bool> has_previous_;
};

template <bool Wide>
void connect(Lattice& lattice, const KeyCode& code, const std::uint64_t* keys, Team& team) {
  typename VertexTable<Wide>::Slots slots;
  const VertexTable<Wide> table(code, keys, lattice.rows(), slots, team);
  std::optional<Vertices> vertices;
  {
    const Buffer<std::uint32_t> owners = find_owners(lattice, table, team);
    team.run(2, [&](size_t task, int) {
      if (task == 0) lattice.ghosts = list_ghosts(owners);
      if (task == 1) vertices.emplace(table, owners);
    });
  }
  std::vector<std::optional<LineBuilder<Wide>>> builders(team.size());
  team.run(lattice.corners, [&](size_t axis, int worker) {
    if (!builders[worker]) builders[worker].emplace(table, *vertices, team, worker);
    lattice.lines[axis] = builders[worker]->build(code, static_cast<int>(axis));
  });
}

}  // namespace

void connect_rows(Lattice& lattice, const KeyCode& code, const std::uint64_t* keys, Team& team) {
  (code.words() > 1 ? connect<true> : connect<false>)(lattice, code, keys, team);
}

}  // namespace dcrf
