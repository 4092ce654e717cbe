// The second half of building a lattice: joining the tiles' rows into vertices, and those into
// lines.
#pragma once

#include "lattice.hpp"
#include "simplex.hpp"

namespace dcrf {

// Sets the lattice's ghosts and lines. `keys` holds each row's key, and one spare.
void connect_rows(Lattice& lattice, const KeyCode& code, const std::uint64_t* keys, Team& team);

}  // namespace dcrf
