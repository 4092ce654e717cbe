// Each label's share of the points around a cell.
#pragma once

#include <array>

#include "cells.hpp"

namespace dcrf {

// Smooths `counts` with the weights (1 - (d / radius)^2)^2 along each axis, and divides by their
// sum over the columns. A share is exactly zero where no count lies within the radii.
void find_shares(const Cells& cells, ConstPlanes counts, int columns, std::array<float, 3> radii,
                 Planes shares, Team& team);

}  // namespace dcrf
