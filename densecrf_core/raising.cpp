#include "raising.hpp"

#include "simd.hpp"
#include "tiling.hpp"

namespace dcrf {

void raise_labels(Planes logits, int rows, const std::uint16_t* labels, size_t points,
                  Runtime runtime) {
  constexpr float kLead = 1e-5f;  // As a part of the logit: well above float32's rounding.
  Team team(runtime, points);
  team.run((points + kTilePoints - 1) / kTilePoints, [&](size_t task, int) {
    const size_t first = task * kTilePoints, count = std::min<size_t>(kTilePoints, points - first);
    const Planes own = logits.from_point(first);
    float tops[kTilePoints];
    simd::Values top(tops, count);
    top = simd::Values(own[0], count);
    for (int row = 1; row < rows; ++row) top = top.max(simd::Values(own[row], count));
    top += kLead * (1 + top.abs());
    for (size_t p = 0; p < count; ++p) {
      if (labels[first + p] < rows) own[labels[first + p]][p] = tops[p];
    }
  });
}

}  // namespace dcrf
