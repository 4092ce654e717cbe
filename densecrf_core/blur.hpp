// The middle step of the filter: from the rows that tiles have splatted to the rows that they
// slice. Each tile may hold its own choice of labels.
#pragma once

#include <functional>

#include "lattice.hpp"
#include "rows.hpp"

namespace dcrf {

// Column c holds labels[c].
struct LabelledRows {
  Rows rows;
  const int* labels;
};

// Where a label lies in some other rows: its column, or -1 if it has none.
using ColumnOf = const int*;

using SplatOf = std::function<LabelledRows(size_t tile)>;

// For a lattice without patches: sums all tiles into `vertices`, and blurs them.
void blur_vertices(const Lattice& lattice, const SplatOf& splat_of, ColumnOf columns,
                   VertexRows vertices, Direction direction, Team& team);
// Copies from those to a tile's rows.
void read_vertices(const Lattice& lattice, size_t tile, VertexRows vertices, ColumnOf columns,
                   LabelledRows out);

// The same steps where every tile holds every label, which is quicker. `splatted` holds all tiles.
inline Rows tile_rows(const Lattice& lattice, size_t tile, float* splatted, int columns) {
  return {splatted + lattice.tile_rows[tile] * width_for(columns), lattice.rows_of(tile), columns};
}
void sum_tiles(const Lattice& lattice, float* splatted, VertexRows vertices, Team& team);
void blur_sums(const Lattice& lattice, VertexRows vertices, Direction direction, Team& team);
void read_vertices(const Lattice& lattice, size_t tile, VertexRows vertices, Rows out);

// For a lattice with patches: sums a tile and its neighbours into `out`, and blurs that.
void blur_patch(const Lattice& lattice, size_t tile, const SplatOf& splat_of, ColumnOf columns,
                Rows out, Direction direction, Buffer<float>& scratch);

// Sets `to` to the labels that it shares with `from`, and the others to zero.
void copy_labels(LabelledRows from, ColumnOf columns, Rows to);
// Adds those labels instead.
void add_labels(LabelledRows from, ColumnOf columns, Rows to);

// Per column, what a tile's points can slice: a least and a greatest value, and about the mean.
struct Bounds {
  explicit Bounds(int columns) : low(width_for(columns)), high(low), mean(low) {}

  std::vector<float> low, high, mean;
};

void bound_vertices(const Lattice& lattice, size_t tile, VertexRows vertices, Bounds& bounds);
// Copies `after` over `before`, which are the tile's rows, and bounds the change.
void replace_rows(const Lattice& lattice, size_t tile, Rows before, Rows after, Bounds& bounds);

}  // namespace dcrf
