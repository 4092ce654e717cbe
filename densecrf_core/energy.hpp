// The sum of S K(S) for a filter K without normalization, and its gradient (K + K^T) S.
//
// With V for what S splats and B for the blur, the sum is that of V B(V), so it needs no slice. The
// gradient needs one splat and one slice, since only the blur differs between K and K^T.
#pragma once

#include "lattice.hpp"

namespace dcrf {

// S is `rows` arrays of `values`, each times `mask` unless that is null. `gradient` may be null, or
// `values` themselves. The lattice must have no patches.
double energy(const Lattice& lattice, ConstPlanes values, int rows, const float* mask,
              Planes gradient, Runtime runtime);

}  // namespace dcrf
