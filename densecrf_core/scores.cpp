#include "scores.hpp"

#include "softmax.hpp"

namespace dcrf {

Scores::Scores(const Tiling& tiling, int labels, std::unique_ptr<ScoreSource> source, bool copy,
               Runtime runtime)
    : tiling_(tiling),
      source_(std::move(source)),
      peaks_(labels),
      copy_(copy ? tiling.padded_size() * labels : 0) {
  Team team(runtime, tiling.padded_size());
  const WorkerPlanes tile_scratch(team.size(), copy ? 0 : labels, tiling.largest_tile());
  const WorkerPlanes chunk_scratch(team.size(), labels, kChunk);
  std::vector<Peaks> peaks(team.size(), Peaks(labels));
  team.run(tiling.tiles().size(), [&](size_t t, int worker) {
    const Tile& tile = tiling.tiles()[t];
    std::vector<const float*> rows(labels);
    for (int l = 0; l < labels; ++l) {
      float* row = copy ? copy_of(tile, l) : tile_scratch[worker][l];
      source_->read(tile, l, row);
      rows[l] = row;
    }
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      float shift[kChunk], total[kChunk];
      copy_chunk(rows.data(), labels, p, chunk_scratch[worker]);
      softmax(chunk_scratch[worker], labels, shift, total, peaks[worker]);
      if (std::count_if(total, total + kChunk, [](float sum) { return sum >= 1; }) < kChunk) {
        throw BadScores();
      }
    }
  });
  peaks_ = merge(peaks, labels);
  if (copy) source_.reset();
}

}  // namespace dcrf
