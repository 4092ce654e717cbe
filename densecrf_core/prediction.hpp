// A prediction as each point's best label, its "winner", and as logits that can be read anywhere.
// Scores and hard labels meet here.
#pragma once

#include <cstring>

#include "sampling.hpp"
#include "team.hpp"

namespace dcrf {

// The winner of a point that is masked out, or whose label is unknown.
constexpr std::uint16_t kNoLabel = 0xffff;
// Stands for minus infinity where logits are subtracted from one another.
constexpr float kLowest = -3e38f;

// Scores of [label][z][y][x], and where the points of some grid fall on them.
class ScoreArray {
 public:
  // Without positions, the points are the samples.
  ScoreArray(const float* values, Shape shape, ScoreKind kind, SamplePositions positions);

  // The same scores at the centres of cells of `steps` points.
  ScoreArray at_cells(Shape steps) const;

  // Where a packet of points falls, to read several labels there.
  class Probe {
   public:
    // The points are `corner` plus the `offsets`, [axis][lane]. If they lie in
    // a small box, `span` is its far corner.
    Probe(const ScoreArray& scores, Shape corner, const int (*offsets)[simd::kLanes],
          const Shape* span);
    simd::Packet logits(int label) const;

   private:
    const ScoreArray& scores_;
    bool is_one_box_;  // All the points lie between the same samples.
    bool is_deep_;
    simd::Packet weights_[3];
    size_t starts_[3][2][simd::kLanes];  // [axis][lower or upper][lane]
  };

  // Writes out[begin..end) for a row of points. `room` has a plane for a row of samples.
  void read_logits(int label, int z, int y, int begin, int end, float* out, Planes room) const;
  // About how far the best label leads the second there. This needs two planes.
  void read_leads(const std::vector<float>& bias, int z, int y, int begin, int end, float* out,
                  Planes room) const;
  int samples_in_row() const { return shape_[2]; }

  // Ties go to the lowest label. `bias` is added to the stored values. Throws BadScores if a value
  // is NaN or infinitely likely, or if a point has no label that is possible.
  void find_winners(const std::vector<float>& bias, const std::uint8_t* mask,
                    std::uint16_t* winners, Runtime runtime) const;

 private:
  static float mix(float lower, float upper, float share) {
    return (1 - share) * lower + share * upper;
  }
  class SampleRow;

  const float* values_;
  Shape shape_;
  size_t size_;
  ScoreKind kind_;
  SamplePositions positions_;
  AxisSamples z_, y_, x_;
  bool is_on_points_ = true;
};

// Every pointer is borrowed.
struct Prediction {
  Shape shape;
  const std::uint16_t* winners = nullptr;
  const std::uint8_t* mask = nullptr;  // Null if every point takes part.
  std::vector<float> bias;             // One for each label.

  // Without scores, each winner leads all other labels by a margin: another one where `guessed`.
  const ScoreArray* scores = nullptr;
  float margin = 0, guessed_margin = 0;
  const std::uint8_t* guessed = nullptr;

  int labels() const { return static_cast<int>(bias.size()); }
  size_t points() const { return size_t{1} * shape[0] * shape[1] * shape[2]; }
  size_t index(int z, int y, int x) const { return (size_t{1} * z * shape[1] + y) * shape[2] + x; }
  float margin_at(size_t point) const {
    return guessed && guessed[point] ? guessed_margin : margin;
  }
};

// The first place from `x` up to `end` at which two rows differ, or else `end`.
inline int next_difference(const std::uint16_t* one, const std::uint16_t* other, int x, int end) {
  const auto pass = [&](auto count) {
    while (x + count <= end && std::memcmp(one + x, other + x, count * sizeof(*one)) == 0)
      x += count;
  };
  pass(Constant<16>());
  pass(Constant<4>());
  while (x < end && one[x] == other[x]) ++x;
  return x;
}

// Calls visit(label, begin, end) for each run of a row of winners.
template <class Visit>
void for_each_run(const std::uint16_t* row, int length, const Visit& visit) {
  for (int begin = 0, end; begin < length; begin = end) {
    end = next_difference(row, row + 1, begin, length - 1) + 1;
    if (row[begin] != kNoLabel) visit(row[begin], begin, end);
  }
}

// Calls visit(x) for stretches of `side` places that together cover a row's ones. Each starts on
// one.
template <class Visit>
void cover_ones(const std::uint8_t* row, int length, int side, const Visit& visit) {
  for (std::ptrdiff_t x = 0; x < length; x += side) {
    if (!row[x]) {
      const void* next = std::memchr(row + x, 1, length - x);
      if (!next) return;
      x = static_cast<const std::uint8_t*>(next) - row;
    }
    visit(static_cast<int>(x));
  }
}

// Calls row(z, y, worker) for each row of a grid.
template <class Row>
void for_each_row(Team& team, Shape shape, const Row& row) {
  const size_t rows = size_t{1} * shape[0] * shape[1];
  const size_t per_task = std::clamp(kTilePoints / shape[2], 1, 8);
  team.run((rows + per_task - 1) / per_task, [&](size_t task, int worker) {
    for (size_t i = task * per_task; i < std::min(rows, (task + 1) * per_task); ++i) {
      row(static_cast<int>(i / shape[1]), static_cast<int>(i % shape[1]), worker);
    }
  });
}

// For each label, the box around the points that it wins. It ends at zero if there are none.
std::vector<Box> find_territories(const Prediction& prediction);

}  // namespace dcrf
