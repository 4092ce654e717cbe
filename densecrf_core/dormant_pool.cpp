#include "dormant_pool.hpp"

#include <limits>

#include "simd.hpp"
#include "softmax.hpp"

namespace dcrf {

using simd::ConstValues;
using simd::Values;

constexpr int kLabelsAtOnce = 24;

DormantPool::DormantPool(const Scores& scores, int workers)
    : scores_(scores),
      logits_(scores.tiling().padded_size()),
      concentration_(scores.tiling().padded_size()),
      scratch_(workers, std::min(kLabelsAtOnce, scores.labels()) + 1,
               scores.tiling().largest_tile()),
      tile_power_(scores.tiling().tiles().size()) {}

void DormantPool::add(size_t t, const std::vector<int>& labels, bool fresh, int worker) {
  using Chunk = Eigen::Array<float, kChunk, 1>;
  using ChunkOf = Eigen::Map<Chunk>;
  const Tile& tile = scores_.tiling().tiles()[t];
  float* logits = &logits_[tile.offset];
  float* concentration = &concentration_[tile.offset];
  if (fresh) {
    // Finite, so that a pool of impossible labels still has a softmax.
    std::fill_n(logits, tile.padded_size, std::numeric_limits<float>::lowest());
    std::fill_n(concentration, tile.padded_size, 0.0f);
  }
  const Planes planes = scratch_[worker];
  Peaks unused(kLabelsAtOnce + 1);
  for (size_t first = 0; first < labels.size(); first += kLabelsAtOnce) {
    const int count = static_cast<int>(std::min<size_t>(kLabelsAtOnce, labels.size() - first));
    std::copy_n(logits, tile.padded_size, planes[0]);
    for (int i = 0; i < count; ++i) scores_.read(tile, labels[first + i], planes[i + 1]);
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      const Planes shares = planes.from_point(p);
      Chunk shift, total;
      softmax(shares, count + 1, shift.data(), total.data(), unused);
      Chunk squares = ChunkOf(shares[0]).square() * ChunkOf(concentration + p);
      for (int i = 1; i <= count; ++i) squares += ChunkOf(shares[i]).square();
      ChunkOf(concentration + p) = squares;
      ChunkOf(logits + p) = shift + total.log();
    }
  }
}

void DormantPool::measure(size_t t, const float* shift, const float* total) {
  const Tile& tile = scores_.tiling().tiles()[t];
  alignas(64) float q[kTilePoints];
  probabilities(logits(tile), shift, total, tile.padded_size, q);
  const auto power =
      ConstValues(q, tile.size).square() * ConstValues(&concentration_[tile.offset], tile.size);
  tile_power_[t] = {power.mean(), power.maxCoeff()};
}

DormantPower DormantPool::power() const {
  DormantPower whole;
  for (size_t t = 0; t < tile_power_.size(); ++t) {
    whole.mean += tile_power_[t].mean * scores_.tiling().tiles()[t].size / scores_.tiling().size();
    whole.peak = std::max(whole.peak, tile_power_[t].peak);
  }
  return whole;
}

}  // namespace dcrf
