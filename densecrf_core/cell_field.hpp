// Mean field on cells, all the way from a prediction and its image to each point's label.
#pragma once

#include "lattice.hpp"
#include "neighbour_field.hpp"
#include "way_back.hpp"

namespace dcrf {

struct CellRequest {
  Latitude latitude;
  CellModel model;

  // For lattices.
  int axes = 2;
  Shape origin = {};  // In cells.
  Normalization normalization = Normalization::kSymmetric;

  // As in WayBack.
  std::vector<float> tolerances;
  Radii smoothing = {};
  std::uint16_t* labels = nullptr;
  Planes marginals;

  float* confidence = nullptr;  // Optional: each open cell's largest marginal.
};

// Returns how many values each iteration computed: the open cells times the columns.
size_t solve_on_cells(const CellImage& image, const Prediction& prediction,
                      const CellRequest& request, Runtime runtime);

}  // namespace dcrf
