// Hard labels as a source of logits. A point's own label leads every other by one margin, except
// near an outline, where the labels across it gain on it.
#pragma once

#include "score_sources.hpp"

namespace dcrf {

// `labels` is [z][y][x] of `shape`, and is borrowed. One outside 0..count-1 is unknown. `slack` is
// how many points an outline may be off by along each axis, and `gain` the most logits to gain.
std::unique_ptr<ScoreSource> label_source(const std::int32_t* labels, Shape shape, int count,
                                          double confidence, Shape slack, float gain);

}  // namespace dcrf
