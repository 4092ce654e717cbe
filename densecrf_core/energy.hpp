// The sum of S K(S) for a filter K without normalization, and its gradient (K + K^T) S.
//
// With V for what S splats and B for the blur, the sum is that of V B(V), so it needs no slice. The
// gradient needs one splat and one slice, since only the blur differs between K and K^T.
#pragma once

#include "resampling.hpp"
#include "tiling.hpp"

namespace dcrf {

// S is an image's values through `shrink`, times its mask through `pick`. K is over the coordinates
// and its channels through `pick`. Every array is [image][row][point].
struct EnergyRequest {
  const Resampling *pick, *shrink;
  int count, channels, labels;           // At least one of each.
  std::vector<float> widths;             // As for Features.
  const float *images, *masks, *values;  // There may be no masks.
  float* gradients;                      // For the shrunken values. May be null.
  double* sums;                          // Per image. NaN if a feature is unusable.
};

// `tiling` is of the shrunken points. Each image stays in one core's cache through all its steps.
void find_energies(const Tiling& tiling, const EnergyRequest& request, Runtime runtime);

}  // namespace dcrf
