#include "scores.hpp"

#include "softmax.hpp"

namespace dcrf {

Scores::Scores(const Tiling& tiling, int labels, std::unique_ptr<ScoreSource> source, bool copy,
               Runtime runtime)
    : tiling_(tiling),
      source_(std::move(source)),
      peaks_(labels),
      copy_(copy ? tiling.padded_size() * labels : 0),
      shift_(tiling.padded_size()),
      total_(tiling.padded_size()) {
  Team team(runtime, tiling.padded_size());
  const WorkerPlanes tile_scratch(team.size(), copy ? 0 : labels, tiling.largest_tile());
  const WorkerPlanes chunk_scratch(team.size(), labels, kChunk);
  std::vector<Peaks> peaks(team.size(), Peaks(labels));
  team.run(tiling.tiles().size(), [&](size_t t, int worker) {
    const Tile& tile = tiling.tiles()[t];
    const Planes logits =
        copy ? Planes{copy_of(tile, 0), size_t{1} * tile.padded_size} : tile_scratch[worker];
    for (int l = 0; l < labels; ++l) source_->read(tile, l, logits[l]);
    const Planes chunk = chunk_scratch[worker];
    float* total = &total_[tile.offset];
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      for (int l = 0; l < labels; ++l) std::copy_n(logits[l] + p, kChunk, chunk[l]);
      softmax(chunk, labels, &shift_[tile.offset + p], total + p, peaks[worker]);
    }
    if (std::count_if(total, total + tile.size, [](float sum) { return sum >= 1; }) < tile.size) {
      throw BadScores();
    }
  });
  peaks_ = merge(peaks, labels);
  if (copy) source_.reset();
}

}  // namespace dcrf
