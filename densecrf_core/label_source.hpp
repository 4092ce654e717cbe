// Hard labels as a source of logits. A point's own label leads every other by one margin.
#pragma once

#include "score_sources.hpp"

namespace dcrf {

// `labels` is [z][y][x] of `shape`, and is borrowed. One outside 0..count-1 is unknown.
std::unique_ptr<ScoreSource> label_source(const std::int32_t* labels, Shape shape, int count,
                                          double confidence);

}  // namespace dcrf
