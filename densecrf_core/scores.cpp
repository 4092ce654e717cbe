#include "scores.hpp"

#include "simd.hpp"
#include "softmax.hpp"

namespace dcrf {

constexpr float kHugeLogit = 2048;

Scores::Scores(const Tiling& tiling, int labels, std::unique_ptr<ScoreSource> source, bool copy,
               Runtime runtime)
    : tiling_(tiling),
      source_(std::move(source)),
      peaks_(labels),
      powers_(labels),
      copy_(copy ? tiling.padded_size() * labels : 0) {
  Team team(runtime, tiling.padded_size());
  const WorkerPlanes scratch(team.size(), labels, tiling.largest_tile());
  std::vector<Peaks> peaks(team.size(), Peaks(labels));
  const Buffer<float> tile_powers(tiling.tiles().size() * labels);
  team.run(tiling.tiles().size(), [&](size_t t, int worker) {
    const Tile& tile = tiling.tiles()[t];
    const Planes logits = scratch[worker];
    for (int l = 0; l < labels; ++l) {
      source_->read(tile, l, logits[l]);
      if (copy) std::copy_n(logits[l], tile.padded_size, copy_of(tile, l));
    }
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      float shift[kChunk], total[kChunk];
      softmax(logits.from_point(p), labels, shift, total, peaks[worker]);
      if (std::count_if(total, total + kChunk, [](float sum) { return sum >= 1; }) < kChunk) {
        throw BadScores();
      }
      if (simd::Values(shift, kChunk).abs().maxCoeff() > kHugeLogit) huge_ = true;
      if (labels > kManyLabels) team.checkpoint(worker);
    }
    for (int l = 0; l < labels; ++l) {
      tile_powers[t * labels + l] = simd::Values(logits[l], tile.size).square().sum();
    }
  });
  peaks_ = merge(peaks, labels);
  for (size_t i = 0; i < tile_powers.size(); ++i) {
    powers_[i % labels] += static_cast<double>(tile_powers[i]) / tiling.size();
  }
  if (copy) source_.reset();
}

void Scores::read(const Tile& tile, int label, float* plane) const {
  if (source_) return source_->read(tile, label, plane);
  std::copy_n(copy_of(tile, label), tile.padded_size, plane);
}

}  // namespace dcrf
