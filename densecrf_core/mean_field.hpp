// Mean-field inference in a dense CRF (Kraehenbuehl and Koltun 2011), and its gradients.
// All arrays here are in array order.
#pragma once

#include <cstdint>
#include <vector>

#include "scores.hpp"
#include "term.hpp"

namespace dcrf {

struct InferenceRequest {
  int iterations = 0;
  ConstPlanes start;  // The first Q, if it is not the softmax of the scores.
  // How much error skipping may cause, as a multiple of the usual. Zero skips nothing.
  float tolerance = 1;

  bool may_shift = false;  // Whether one number may be added to all of a point's logits.

  // Outputs. Those left null are not computed.
  Planes marginals, logits;
  std::uint16_t* labels = nullptr;
  float* confidence = nullptr;
  Planes history;  // [iteration][label]: the Q that each iteration filtered.
};

// The shares of the full computation that an inference did.
struct Work {
  double points;  // Of the points times the iterations.
  double values;  // Of that times the labels.
};

Work infer(const Scores& scores, const std::vector<Term>& terms, const InferenceRequest& request,
           Runtime runtime);

struct BackwardRequest {
  int labels = 0, iterations = 0;
  ConstPlanes history, logits_gradient;

  Planes scores_gradient;
  double* mu_gradients = nullptr;  // [term][label][label]
  Planes step_gradients;           // Optional. [iteration][label]: for each iteration's logits.
};

// Back-propagation through the iterations (Zheng et al. 2015), with nothing skipped.
void backward(const Tiling& tiling, const std::vector<Term>& terms, const BackwardRequest& request,
              Runtime runtime);

// The gradient, for the scaled features, of the sum over `rows` of left . filter(right).
void feature_gradient(const Lattice& lattice, ConstPlanes left, ConstPlanes right, int rows,
                      Planes gradient, Runtime runtime);

}  // namespace dcrf
