// Mean field on cells, all the way from a prediction and its image to each point's label.
#pragma once

#include "lattice.hpp"
#include "way_back.hpp"

namespace dcrf {

struct CellTerm {
  Radii widths;  // Of the last `axes` only.
  bool has_colour;
  std::vector<float> mu;  // One number for all labels, or else as in Term.
};

struct CellRequest {
  Latitude latitude;
  std::vector<CellTerm> terms;
  int axes = 2, iterations = 0;
  Shape origin = {};  // In cells.
  Normalization normalization = Normalization::kSymmetric;
  std::vector<float> colour_widths;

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
