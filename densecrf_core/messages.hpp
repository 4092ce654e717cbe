// One term's filtered Q, when each tile has splatted its own labels.
#pragma once

#include <vector>

#include "arena.hpp"
#include "blur.hpp"
#include "label_choice.hpp"

namespace dcrf {

// What a tile has splatted.
struct Splat {
  std::vector<int> labels;
  std::vector<float> low, high;    // Per label, the range of its points' values.
  std::vector<float> contest;      // See Presence.
  std::vector<Arena::Lease> rows;  // Per term.
  bool is_new = true;              // It has changed in the last iteration.
};

class Messages {
 public:
  // One worker's scratch.
  struct Scratch {
    explicit Scratch(int labels) : columns(labels, -1), bounds(labels) {}

    std::vector<int> columns;  // Per label. All are -1 between uses.
    Bounds bounds;
    Buffer<float> patch;
  };

  Messages(const Lattice& lattice, std::vector<float> gains, const std::vector<Splat>& splats,
           size_t term);

  const Lattice& lattice() const { return lattice_; }
  float gain(int label) const { return gains_[label]; }
  // Whether tiles read one another's rows while they are updated.
  bool is_local() const { return !lattice_.patches.empty(); }

  LabelledRows splat_of(size_t tile) const;

  // Does what must be done for all tiles at once, after they have splatted.
  void blur(Team& team);

  // Tells `choice` how large each label's message can be in a tile.
  void bound(size_t tile, LabelChoice& choice, Scratch& scratch) const;
  bool may_have_changed(size_t tile) const;
  // Sets `out` to the tile's blurred rows for `labels`.
  void read(size_t tile, const std::vector<int>& labels, Rows out, Scratch& scratch) const;

  // Notes that a tile has been updated, and calls release(tile) for those whose patch has now had
  // its last reader. Its memory can then be used again while it is still in the cache.
  template <class Release>
  void finish(size_t tile, Release release) {
    if (!is_local()) return;
    for_each_source(tile, [&](size_t source, size_t) {
      if (--readers_[source] == 0) release(source);
    });
  }

 private:
  // The tiles whose patches a tile reads, each with its number of links.
  template <class Visit>
  void for_each_source(size_t tile, Visit visit) const {
    visit(tile, 0);
    for (const Patch::Neighbour& other : lattice_.patches[tile].neighbours)
      visit(other.tile, other.links);
  }
  int share_columns();

  const Lattice& lattice_;
  std::vector<float> gains_;
  const std::vector<Splat>& splats_;
  size_t term_;
  std::vector<std::atomic<int>> readers_;  // With patches, per tile: those yet to be updated.
  // Without patches. Labels that cannot reach the same tile share a column, so that the width
  // stays the same however many labels a larger image brings.
  std::vector<int> columns_;  // Per label.
  std::vector<Box> boxes_;    // Per label: the tiles that it reaches.
  std::vector<int> present_;
  Buffer<float> storage_;
  VertexRows vertices_;
};

// Sets columns[labels[c]] = c while it lives.
class Numbering {
 public:
  Numbering(const std::vector<int>& labels, std::vector<int>& columns)
      : labels_(labels), columns_(columns) {
    for (size_t c = 0; c < labels.size(); ++c) columns[labels[c]] = static_cast<int>(c);
  }
  ~Numbering() {
    for (int label : labels_) columns_[label] = -1;
  }
  ColumnOf columns() const { return columns_.data(); }

 private:
  const std::vector<int>& labels_;
  std::vector<int>& columns_;
};

}  // namespace dcrf
