// Mean field that computes only the points and labels that can still change.
#pragma once

#include "mean_field.hpp"

namespace dcrf {

// Whether the bounds hold for this model. A matrix lets any label raise any other.
bool may_skip(const Scores& scores, const std::vector<Term>& terms);

Work infer_with_skipping(const Scores& scores, const std::vector<Term>& terms,
                         const InferenceRequest& request, Team& team);

}  // namespace dcrf
