#include "scores.hpp"

#include <cmath>

#include "simd.hpp"
#include "softmax.hpp"

namespace dcrf {
namespace {

using namespace simd;

constexpr float kHugeLogit = 256;

// Padding repeats the last point, which can only add to the mean.
DCRF_FLATTEN Presence presence_of(const float* q, float factor, const float* floor,
                                  const Tile& tile) {
  using Span = Row<2 * kLanes>;
  Span peak = Span::zero(), peak_excess = peak, sum = peak, squares = peak;
  const Span ones = Span::all(1);
  for (int p = 0, size = tile.padded_size; p < size; p += 2 * kLanes) {
    const Span value = Span::load(q + p) * factor, excess = value - Span::load(floor + p);
    peak = peak.max(value);
    peak_excess = peak_excess.max(excess);
    sum = sum + excess;
    squares = squares.plus(value, ones - value);
  }
  return {lanes_of(peak).maxCoeff(), lanes_of(peak_excess).maxCoeff(),
          lanes_of(sum).sum() / tile.size, lanes_of(squares).sum() / tile.size};
}

}  // namespace

Scores::Scores(const Tiling& tiling, int labels, std::unique_ptr<ScoreSource> source, bool copy,
               Runtime runtime)
    : tiling_(tiling),
      labels_(labels),
      source_(std::move(source)),
      surveys_(tiling.tiles().size()),
      shifts_(surveys_.size()),
      copy_(copy ? (tiling.padded_size() + plane_stride(0) * tiling.tiles().size()) * labels : 0),
      per_point_(3 * tiling.padded_size()) {
  Team team(runtime, tiling.padded_size());
  std::vector<Buffer<float>> scratch(team.size());
  team.run(surveys_.size(),
           [&](size_t t, int worker) { make_survey(t, scratch[worker], team, worker); });
  if (copy) source_.reset();
}

void Scores::make_survey(size_t t, Buffer<float>& scratch, Team& team, int worker) {
  const Tile& tile = tiling_.tiles()[t];
  const int size = tile.padded_size;
  TileSurvey& survey = surveys_[t];
  survey.labels = copy_.size() || labels_ == 2 ? first_numbers(labels_)
                                               : source_->distinct_labels(tile, labels_);
  const int distinct = static_cast<int>(survey.labels.size()), others = labels_ - distinct;
  const int rows = distinct + (others > 0);
  const Planes q = planes_in(scratch, rows + 2, size), logits = copy_.size() ? copy_of(tile) : q;
  int other = 0;  // The first label that is not listed.
  while (other < distinct && survey.labels[other] == other) ++other;

  float *least = &per_point_[3 * tile.offset], *base = least + size, *whole = base + size;
  float *total = q[rows], *floor = q[rows + 1];
  for (int row = 0; row < rows; ++row) {
    source_->read(tile, row < distinct ? survey.labels[row] : other, logits[row]);
    if (row == 0) Values(least, size) = Values(logits[0], size);
    if (labels_ > 2) Values(least, size) = Values(least, size).min(Values(logits[row], size));
  }
  if (others > 0) Values(logits[distinct], size) += std::log(static_cast<float>(others));
  for (int p = 0; p < size; p += kChunk) {
    softmax(logits.from_point(p), rows, q.from_point(p), base + p, total + p);
    if (rows > kManyLabels) team.checkpoint(worker);
  }
  if (std::count_if(total, total + size, [](float sum) { return sum >= 1; }) < size)
    throw BadScores();
  if (Values(base, size).abs().maxCoeff() > kHugeLogit) {
    huge_ = true;
    std::copy_n(base, size, (shifts_[t] = Buffer<float>(size)).data());
    Values(least, size) -= Values(base, size);
    Values(base, size) = 0;
  }

  for (int p = 0; p < size; p += kLanes) {
    const Packet shift = load(base + p), sum = load(total + p);
    store(floor + p, pmul(exp_below_88(psub(load(least + p), shift)), pdiv(all(1), sum)));
    store(base + p, padd(shift, Eigen::internal::plog(sum)));
    store(whole + p, pmul(sum, exp_below_88(psub(shift, load(base + p)))));
  }
  survey.least_best = 1 / Values(total, size).maxCoeff();
  survey.peak_floor = Values(floor, size).maxCoeff();
  survey.mean_floor = Values(floor, size).sum() / tile.size;
  survey.presence.resize(distinct + 1);
  for (int row = 0; row < rows; ++row) {
    survey.presence[row] = presence_of(q[row], row < distinct ? 1 : 1.0f / others, floor, tile);
  }
}

void Scores::read(const Tile& tile, int label, float* plane) const {
  if (source_) return source_->read(tile, label, plane);
  std::copy_n(copy_of(tile)[label], tile.padded_size, plane);
}

void Scores::starting_q(const Tile& tile, const float* logits, float* q) const {
  const float* base = this->base(tile);
  for (int p = 0, size = tile.padded_size; p < size; p += kLanes) {
    store(q + p, exp_below_88(psub(load(logits + p), load(base + p))));
  }
}

const float* Scores::view(const Tile& tile, int label, float* room) const {
  if (keeps_copy()) return copy_of(tile)[label];
  read(tile, label, room);
  const Buffer<float>& shifts = shifts_[&tile - tiling_.tiles().data()];
  Values(room, shifts.size()) -= ConstValues(shifts.data(), shifts.size());
  return room;
}

}  // namespace dcrf
