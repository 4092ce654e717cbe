// One iteration's work on one tile, when points sleep (sleep.hpp) and labels rest
// (label_choice.hpp). It slices only the awake points, and splats only their change.
#pragma once

#include <optional>

#include "mean_field.hpp"
#include "messages.hpp"
#include "sleep.hpp"

namespace dcrf {

// What a tile keeps so that its points can sleep. Without it, they are all computed afresh.
struct Memory {
  // Per live label.
  std::vector<const float*> logits;
  Planes room;               // For those, unless the scores keep a copy.
  Planes values;             // As splatted: Q less the floor's.
  float* surplus = nullptr;  // See Rest.
  bool is_precise = false;   // The surplus was not found by subtraction.
  Arena::Lease storage;
  std::vector<Arena::Lease> heard;  // Per term, the blurred rows that were last read.
};

struct TileState {
  Sleep sleep;
  std::vector<int> live;
  Memory memory;
  Boost boost = {1, 1};
  std::optional<Splat> next;  // Others read the old one until the iteration ends.
  size_t points_computed = 0, values_computed = 0;
};

// One worker's scratch.
struct Desk {
  int worker;
  Arena& arena;
  LabelChoice choice;
  Messages::Scratch messages;
  Drift drift = {};
  std::vector<Batch> awake = {};
  Buffer<float> storage = {}, rows = {};
  std::vector<float> gains = {};
  // For the awake batches, one after another.
  Planes q = {};
  float *boost = nullptr, *floor = nullptr, *spare = nullptr;

  void make_room(int rows, const Tile& tile) {
    const Planes planes = planes_in(storage, rows + 3, tile.padded_size);
    boost = planes[0], floor = planes[1], spare = planes[2], q = planes.from_row(3);
  }
};

// What all tiles share.
struct Field {
  const Scores& scores;
  const InferenceRequest& request;
  Team& team;
  Strength strength;
  std::vector<Splat> splats;       // Per tile.
  std::vector<Messages> messages;  // Per term.
  Importance importance = {};
  int iteration = 0;
};

// Splats the softmax of the scores.
void start_tile(Field& field, size_t tile, TileState& state, Desk& desk);

// Leaves the awake points' Q on the desk. Unless the iteration is the last, splats it.
void update_tile(Field& field, size_t tile, TileState& state, Desk& desk);

}  // namespace dcrf
