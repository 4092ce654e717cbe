// The iteration as the paper has it, with nothing skipped. One pass over a tile does a whole
// iteration's work on points: slice, softmax, splat. Q lives only in the worker's scratch.
#include "mean_field.hpp"

#include "filter_bank.hpp"
#include "results.hpp"
#include "sleeping_field.hpp"
#include "softmax.hpp"

namespace dcrf {
namespace {

bool is_potts(const Term& term) { return term.mu.size() == 2 && term.mu[0] == term.mu[1]; }

class FullField {
 public:
  FullField(const Scores& scores, const std::vector<Term>& terms, const InferenceRequest& request,
            Team& team)
      : scores_(scores),
        terms_(terms),
        request_(request),
        tiles_(scores.tiling().tiles()),
        team_(team),
        labels_(scores.labels()),
        gains_(gains_of(terms, labels_)),
        floors_(request.may_shift && labels_ == 2 &&
                std::all_of(terms.begin(), terms.end(), is_potts)),
        bank_(lattices_of(terms), labels_ - floors_, team),
        tile_planes_(team.size(), labels_, scores.tiling().largest_tile()),
        chunk_planes_(team.size(), labels_, kChunk) {}

  size_t bytes() const { return bank_.bytes(); }

  void run() {
    for (iteration_ = 0;; ++iteration_) {
      team_.run(tiles_.size(), [this](size_t t, int worker) { update_tile(t, worker); });
      if (is_last()) return;
      bank_.blur();
    }
  }

 private:
  bool is_last() const { return iteration_ == request_.iterations; }

  void update_tile(size_t t, int worker) {
    const Tile& tile = tiles_[t];
    const Planes q = tile_planes_[worker];
    if (iteration_ == 0 && request_.start) {
      tile.gather(request_.start, labels_, q);
    } else {
      compute_marginals(t, q, worker);
    }
    if (is_last()) return write_results(tile, q);
    if (request_.history) {
      tile.scatter(q, labels_, request_.history.from_row(size_t{1} * iteration_ * labels_));
    }
    for (int p = 0; floors_ && p < tile.padded_size; ++p) q[1][p] -= q[0][p];
    bank_.splat(t, q.from_row(floors_));
  }

  void compute_marginals(size_t t, Planes q, int worker) {
    const Tile& tile = tiles_[t];
    std::vector<Tap> diagonal;                            // Sliced together.
    std::vector<std::vector<Tap>> matrix(terms_.size());  // Sliced one by one.
    for (size_t i = 0; iteration_ > 0 && i < terms_.size(); ++i) {
      Tap tap = bank_.read(t, i, worker);
      tap.gains = gains_[i].data();
      (terms_[i].is_diagonal(labels_) ? diagonal : matrix[i]).push_back(tap);
    }
    for (int label = 0; label < labels_; ++label) scores_.read(tile, label, q[label]);
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      const Planes logits = q.from_point(p), message = chunk_planes_[worker];
      slice(tile, Batch::chunk(p), diagonal, logits.from_row(floors_));
      for (size_t i = 0; i < terms_.size(); ++i) {
        if (matrix[i].empty()) continue;
        slice(tile, Batch::chunk(p), matrix[i], message, Direction::kForward, false);
        subtract_product(terms_[i], false, labels_, message, logits);
      }
      float shift[kChunk], total[kChunk];
      if (!(is_last() && request_.logits)) softmax(logits, labels_, logits, shift, total);
      if (labels_ > kManyLabels) team_.checkpoint(worker);
    }
  }

  void write_results(const Tile& tile, ConstPlanes q) const {
    if (request_.logits) return tile.scatter(q, labels_, request_.logits);
    TileResults results(request_, tile);
    for (int label = 0; label < labels_; ++label) results.add(label, q[label]);
    results.finish();
  }

  const Scores& scores_;
  const std::vector<Term>& terms_;
  const InferenceRequest& request_;
  const std::vector<Tile>& tiles_;
  Team& team_;
  int labels_, iteration_ = 0;
  std::vector<std::vector<float>> gains_;
  bool floors_;  // Of two labels, only the second's excess over the first is filtered.
  FilterBank bank_;
  WorkerPlanes tile_planes_, chunk_planes_;
};

}  // namespace

Work infer(const Scores& scores, const std::vector<Term>& terms, const InferenceRequest& request,
           Runtime runtime) {
  Team team(runtime, scores.tiling().padded_size());
  const std::vector<Term> used = request.iterations > 0 ? terms : std::vector<Term>();
  // The results are allocated but not yet touched, so the system has not counted them.
  const size_t arrays =
      (request.marginals || request.logits) + (request.history ? request.iterations : 0);
  const size_t result_bytes = arrays * scores.labels() * scores.tiling().size() * sizeof(float);
  const bool needs_all =
      request.tolerance == 0 || request.start || request.logits || request.history;
  if (!needs_all && may_skip(scores, used)) {
    require_memory(result_bytes);
    return infer_with_skipping(scores, used, request, team);
  }
  FullField field(scores, used, request, team);
  require_memory(field.bytes() + result_bytes);
  field.run();
  return {1, 1};
}

}  // namespace dcrf
