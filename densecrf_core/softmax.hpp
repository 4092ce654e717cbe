// The softmax over labels, vectorised across points.
#pragma once

#include "tiling.hpp"

namespace dcrf {

// Turns one chunk of `rows` logits into probabilities: exp(logit - shift) / total. `q` may be
// `logits`. A total is NaN if a logit is NaN or +infinity, or if all are -infinity.
void softmax(ConstPlanes logits, int rows, Planes q, float* shift, float* total);

// The labels that a chunk's softmax has no rows for. They get no messages, so together they weigh
// what they did at the start: `labels` times exp(floor), and a surplus times exp(base).
struct Rest {
  int labels;
  const float *floor, *base, *surplus;
};

// What a softmax with a rest finds at each point of a chunk.
struct Verdict {
  float boost[kChunk];   // Q over the starting Q, for a label with no message.
  float floor[kChunk];   // The Q of a label at the floor.
  float doubt[kChunk];   // One less the winner's Q.
  float winner[kChunk];  // A row, or `rows` for the rest.
};

// In place.
void softmax(Planes chunk, int rows, const Rest& rest, Verdict& verdict);

}  // namespace dcrf
