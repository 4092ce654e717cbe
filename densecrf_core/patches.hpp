// Builds the lattice of a narrow Gaussian over an image, which needs no hash table.
#pragma once

#include "lattice.hpp"

namespace dcrf {

bool suits_patches(const Tiling& tiling, const Features& features);

// Sets the lattice's weights, rows and patches.
void lay_patches(Lattice& lattice, Team& team);

}  // namespace dcrf
