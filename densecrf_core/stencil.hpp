// A Gaussian over places as a short list of neighbours. A narrow one lists all the cells in its
// reach. A wide one lists a sample, which thins out as the Gaussian falls.
#pragma once

#include <vector>

#include "shares.hpp"

namespace dcrf {

struct Neighbour {
  Shape offset;
  float weight;  // About the Gaussian's sum over the cells that it stands for.
};

// About `most` at most, in array order, for an array of `shape`. They include the cell itself, and
// each one's opposite with the same weight, so the filter is its own transpose.
std::vector<Neighbour> choose_neighbours(Radii widths, Shape shape, int most);

}  // namespace dcrf
