#include "term.hpp"

#include "simd.hpp"

namespace dcrf {

using namespace simd;

std::vector<const Lattice*> lattices_of(const std::vector<Term>& terms) {
  std::vector<const Lattice*> lattices;
  for (const Term& term : terms) lattices.push_back(term.lattice);
  return lattices;
}

std::vector<std::vector<float>> gains_of(const std::vector<Term>& terms, int labels) {
  std::vector<std::vector<float>> gains;
  for (const Term& term : terms) {
    Values own(gains.emplace_back(labels, 1.0f).data(), labels);
    if (term.is_diagonal(labels)) own = -ConstValues(term.mu.data(), labels);
  }
  return gains;
}

void subtract_product(const Term& term, bool transposed, int labels, ConstPlanes values,
                      Planes out) {
  constexpr int kSpan = 4 * kLanes;
  const bool diagonal = term.is_diagonal(labels);
  const size_t across = diagonal ? 0 : transposed ? labels : 1;
  const size_t down = diagonal || transposed ? 1 : labels;
  for (int p = 0; p < kChunk; p += kSpan) {
    for (int i = 0; i < labels; ++i) {
      Row<kSpan> sum = Row<kSpan>::zero();
      for (int j = diagonal ? i : 0, end = diagonal ? i + 1 : labels; j < end; ++j) {
        sum = sum.plus(term.mu[i * down + j * across], Row<kSpan>::load(values[j] + p));
      }
      Row<kSpan>::load(out[i] + p).plus(-1, sum).store(out[i] + p);
    }
  }
}

void subtract_outer_product(ConstPlanes left, ConstPlanes right, int labels, int points,
                            double* sums) {
  // A 3 x 3 block of sums fills the registers. Rows past the end repeat the last, and are dropped.
  constexpr int kSide = 3;
  const auto clamped = [&](int row) { return std::min(row, labels - 1); };
  for (int i = 0; i < labels; i += kSide) {
    for (int j = 0; j < labels; j += kSide) {
      Packet block[kSide * kSide];
      unrolled<kSide * kSide>([&](int n) { block[n] = all(0); });
      for (int p = 0; p < points; p += kLanes) {
        unrolled<kSide * kSide>([&](int n) {
          block[n] = pmadd(load(left[clamped(i + n / kSide)] + p),
                           load(right[clamped(j + n % kSide)] + p), block[n]);
        });
      }
      unrolled<kSide * kSide>([&](int n) {
        const int row = i + n / kSide, column = j + n % kSide;
        if (row >= labels || column >= labels) return;
        sums[size_t{1} * row * labels + column] -= Eigen::internal::predux(block[n]);
      });
    }
  }
}

}  // namespace dcrf
