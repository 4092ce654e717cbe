// Writes one tile's share of the marginals, labels and confidences that a request asks for.
#pragma once

#include "mean_field.hpp"
#include "simd.hpp"

namespace dcrf {

// Makes the system supply the marginals' pages, each to one thread. A tile writes to all labels'
// planes, so threads would otherwise wait for the same pages.
inline void touch_results(const InferenceRequest& request, const Scores& scores, Team& team) {
  if (!request.marginals || team.size() == 1) return;
  constexpr size_t kPage = 1024, kPerTask = 512 * kPage;  // In floats.
  const size_t size = scores.labels() * request.marginals.stride;
  team.run((size + kPerTask - 1) / kPerTask, [&](size_t task, int) {
    for (size_t i = task * kPerTask; i < std::min(size, (task + 1) * kPerTask); i += kPage)
      request.marginals.data[i] = 0;
  });
}

class TileResults {
 public:
  TileResults(const InferenceRequest& request, const Tile& tile) : request_(request), tile_(tile) {
    if (!wants_best()) return;
    std::fill_n(best_, tile.padded_size, -1.0f);
    std::fill_n(best_label_, tile.padded_size, 0.0f);
  }

  // Labels come in ascending order, so a tie stays with the lowest.
  void add(int label, const float* q) {
    using namespace simd;
    if (request_.marginals) tile_.scatter(q, request_.marginals[label]);
    if (!wants_best()) return;
    const Packet number = all(static_cast<float>(label));
    for (int p = 0, size = tile_.padded_size; p < size; p += kLanes) {
      const Packet value = load(q + p), so_far = load(best_ + p);
      store(best_label_ + p, pselect(pcmp_le(value, so_far), load(best_label_ + p), number));
      store(best_ + p, pmax(value, so_far));
    }
  }

  void finish() const {
    if (request_.labels) tile_.scatter(best_label_, request_.labels);
    if (request_.confidence) tile_.scatter(best_, request_.confidence);
  }

 private:
  bool wants_best() const { return request_.labels || request_.confidence; }

  const InferenceRequest& request_;
  const Tile& tile_;
  alignas(64) float best_[kTilePoints], best_label_[kTilePoints];
};

}  // namespace dcrf
