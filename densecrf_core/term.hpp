// A pairwise term, and the label-by-label products that its compatibility needs.
#pragma once

#include <vector>

#include "lattice.hpp"

namespace dcrf {

// Its cost is mu times the filtered Q.
struct Term {
  const Lattice* lattice;
  std::vector<float> mu;  // L x L and row-major, or only the diagonal.

  bool is_diagonal(int labels) const { return mu.size() == static_cast<size_t>(labels); }
};

std::vector<const Lattice*> lattices_of(const std::vector<Term>& terms);
// Per term and label, the factor on the filtered Q that joins the logits. One for a matrix.
std::vector<std::vector<float>> gains_of(const std::vector<Term>& terms, int labels);

// For one chunk: out -= mu * values, or with the transpose of mu.
void subtract_product(const Term& term, bool transposed, int labels, ConstPlanes values,
                      Planes out);

// sums[i][j] -= the sum over `points` (whole chunks) of left[i] * right[j].
void subtract_outer_product(ConstPlanes left, ConstPlanes right, int labels, int points,
                            double* sums);

}  // namespace dcrf
