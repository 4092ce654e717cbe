// Measures a prediction at a sample of the places where its winner changes.
//
// From each place a ladder of points leads away to both sides, for as long as the winners last.
// The logits along it tell how steeply and how high the lead climbs. The colours tell how far the
// image's edge lies from the outline: two points at the distance t to either side differ more than
// two points 2t apart on one side only once t has passed the edge.
#pragma once

#include "cells.hpp"
#include "prediction.hpp"

namespace dcrf {

constexpr int kRungs = 20;
constexpr int kLongStep = 8;

// How many points lie between the outline and a rung. From the second on, a rung's centre is a
// third as far out as that of the third after it.
constexpr int rung_offset(int rung) { return rung < 4 ? rung : 3 * rung_offset(rung - 3) + 1; }

struct Outlines {
  size_t crossings = 0;        // All the places, sampled or not.
  std::vector<size_t> points;  // The point before each sampled place.
  // The usual slope and height of the difference between the two winners' logits, and the share of
  // the places at which it has a finite slope above zero. For hard labels that is none.
  double slope = 0, height = 0, sloping = 0;
  // Per rung, from -1 to 1: by how much colours differ more across the outline than beside it.
  std::array<double, kRungs> contrasts = {};
  // The greatest change of colour near an outline, over one point and over `kLongStep` points.
  double short_change = 0, long_change = 0;
  // The share of the places at a lone point with more outlines nearby, as noise makes them.
  double speckle = 0;
  // From 0 to 1: how plainly the outlines lie on one edge, with a second one a few points away.
  double nesting = 0;
};

// Looks at about `most` places, along the axes for which `axes` is not zero.
Outlines trace_outlines(const Prediction& prediction, const Channels& channels, Shape axes,
                        size_t most, Runtime runtime);

}  // namespace dcrf
