// From mean field's result on cells back to the points.
//
// A point keeps its own unary term, and takes the mean of the messages in the cells around it,
// weighted by nearness in place and in colour: joint bilateral upsampling (Kopf et al. 2007). So an
// edge returns to its pixel, and what the prediction is sure of stays, however thin it is.
#pragma once

#include "cell_scores.hpp"

namespace dcrf {

struct WayBack {
  const float* features = nullptr;    // As `pool_cells` gave them.
  const float* tolerances = nullptr;  // Per feature: the difference that halves a cell's weight.
  Radii widths = {};                  // Zero keeps to a point's own cell.

  const std::uint8_t* open = nullptr;  // These two as `CellScores::fill` gave them.
  ConstPlanes unary;
  Planes logits;  // Mean field's last. They are overwritten.

  std::uint16_t* labels = nullptr;  // Holds the winners, and is changed where they lose.
  Planes marginals;                 // Optional, and all zero.
};

void return_to_points(const CellImage& image, const CellScores& scores, const WayBack& request,
                      Runtime runtime);

}  // namespace dcrf
