// Mean field in which each open cell listens to a list of neighbours, rather than to a lattice.
// Where kernels are a few cells wide, a lattice has more vertices than there are cells, and
// building it takes about as long as all of this.
//
// Each message is a weighted mean over the open neighbours. A label gets none where it is barred.
#pragma once

#include "band.hpp"
#include "stencil.hpp"

namespace dcrf {

struct CellTerm {
  Radii widths;
  bool has_colour;
  std::vector<float> mu;  // One number for all labels, or else as in Term.
};

struct CellModel {
  std::vector<CellTerm> terms;
  std::vector<float> colour_widths;
  int iterations = 0;
  int neighbours = 0;  // About the most for each term. Zero asks for lattices.
};

// Per term, for the columns: as in Term.
using Compatibilities = std::vector<std::vector<float>>;

// All planes that it takes and gives are of cells, and only the open ones count.
class NeighbourField {
 public:
  // `unary` shows where each column is barred, which then holds for every inference. If the terms
  // will have matrices, it must be told that they `mix` the columns.
  NeighbourField(const CellModel& model, Shape shape, const std::uint8_t* open, ConstPlanes colours,
                 ConstPlanes unary, int columns, bool mix, Runtime runtime);

  // Writes the last `logits`, and the `history` of Q unless that is null.
  void infer(ConstPlanes unary, const Compatibilities& mus, Planes logits, float* history,
             Runtime runtime) const;
  size_t history_size() const { return iterations_ * band_.size() * columns_ * simd::kLanes; }

  // Turns the gradient for the last logits into that for the unary term, and writes the one for
  // the `mus`, [term][column]. They must be diagonals.
  void backward(const Compatibilities& mus, const float* history, Planes gradient,
                double* mu_gradients, Runtime runtime) const;

 private:
  // The neighbours of one term, or of a term with colour and the next, which has none.
  struct Stencil {
    std::vector<Neighbour> neighbours;
    int coloured = -1, plain = -1;  // Those terms.
    std::vector<std::ptrdiff_t> steps = {};
    std::vector<float> weights = {};
    Buffer<float> likeness = {};  // [strip][pair][lane]: the weights with colour.

    float* likeness_of(size_t strip) const {
      return coloured < 0 ? nullptr : &likeness[strip * steps.size() / 2 * simd::kLanes];
    }
  };
  struct Sums {
    simd::Packet coloured, plain;
  };

  static std::vector<Stencil> stencils_of(const CellModel& model, Shape shape);
  static Shape reach_of(const std::vector<Stencil>& stencils);
  template <class Count>
  void weigh_neighbours(size_t strip, ConstPlanes planes, Count features);
  template <int N>
  std::array<Sums, N> sum(const Stencil& stencil, size_t strip,
                          std::array<const float*, N> planes) const;
  void listen(size_t strip, ConstPlanes q, const Compatibilities& mus, simd::Lanes* messages) const;
  void step_back(size_t strip, ConstPlanes given, const Compatibilities& mus, const float* q,
                 simd::Lanes* gradient, double* mu_gradients) const;

  size_t points() const { return band_.size() * simd::kLanes; }
  float* per_total(size_t strip, int term) const {
    return &per_totals_[(strip * terms_ + term) * simd::kLanes];
  }
  // A column that is free in some lane of a strip, and 1 in those lanes.
  struct Member {
    simd::Lanes is_free;
    int column;
  };
  Member* members(size_t strip) const { return &members_[strip * columns_]; }

  int columns_, terms_, iterations_;
  std::vector<Stencil> stencils_;
  Band band_;
  Buffer<Member> members_;
  Buffer<int> member_counts_;
  Buffer<float> per_totals_;  // What turns a term's sums into means.
};

}  // namespace dcrf
