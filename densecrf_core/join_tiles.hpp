// The second half of building a lattice: joining the tiles' rows into vertices, and those into
// lines. The vertices are sorted by key. A step along an axis adds a constant to the key, so one
// merge of the list with itself finds every neighbour, and memory is read in order.
#pragma once

#include "tile_vertices.hpp"

namespace dcrf {

// Sets the lattice's vertices, parts and lines.
void join_tiles(Lattice& lattice, const KeyCode& code, const Buckets& buckets, FoundVertices found,
                Team& team);

}  // namespace dcrf
