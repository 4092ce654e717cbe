// Makes logits agree with labels that were decided in another way.
#pragma once

#include <cstdint>

#include "buffer.hpp"
#include "team.hpp"

namespace dcrf {

// Sets the logit of each point's label to slightly more than its greatest.
void raise_labels(Planes logits, int rows, const std::uint16_t* labels, size_t points,
                  Runtime runtime);

}  // namespace dcrf
