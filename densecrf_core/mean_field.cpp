// One pass over a tile does a whole iteration's work on points: slice, softmax, splat. Q lives only
// in the worker's scratch, and reaches memory once, at the end.
#include "mean_field.hpp"

#include <numeric>
#include <optional>
#include <utility>

#include "filter_bank.hpp"
#include "label_selection.hpp"
#include "simd.hpp"
#include "softmax.hpp"

namespace dcrf {
namespace {

using Values = Eigen::Map<Eigen::ArrayXf>;
using ConstValues = Eigen::Map<const Eigen::ArrayXf>;

// The labels being filtered, with the lattices that carry them.
struct Columns {
  Columns(std::vector<int> live, const std::vector<Term>& terms, int all_labels)
      : labels(std::move(live)), bank(lattices_of(terms), count()), gains(terms.size()) {
    for (int i = 0; i < static_cast<int>(terms.size()); ++i) {
      if (!terms[i].is_diagonal(all_labels)) {
        matrix_taps.push_back({{i, nullptr}});
        continue;
      }
      for (int label : labels) gains[i].push_back(-terms[i].mu[label]);
      diagonal_taps.push_back({i, gains[i].data()});
    }
  }
  int count() const { return static_cast<int>(labels.size()); }

  std::vector<int> labels;
  FilterBank bank;
  std::vector<std::vector<float>> gains;
  std::vector<Tap> diagonal_taps;             // Sliced together.
  std::vector<std::vector<Tap>> matrix_taps;  // Sliced one by one.
};

// One worker's planes for the tile at hand.
struct Scratch {
  Planes q;  // A row per live label, then one for the rest.
  float *shift, *total, *spare, *best, *best_label;
  Planes message;  // One chunk of a matrix term's filtered Q.
};

// One attempt at the inference, with one choice of labels.
class MeanField {
 public:
  MeanField(const Scores& scores, const std::vector<Term>& terms, const InferenceRequest& request,
            std::vector<int> live, Team& team)
      : scores_(scores),
        terms_(terms),
        request_(request),
        tiles_(scores.tiling().tiles()),
        team_(team),
        first_count_(static_cast<int>(live.size())),
        sliced_(std::in_place, std::move(live), terms, scores.labels()),
        tile_planes_(team.size(), first_count_ + 6, scores.tiling().largest_tile()),
        chunk_planes_(team.size(), first_count_, kChunk),
        tile_rest_(tiles_.size()) {}

  // False if the dormant labels turned out to matter.
  bool run(LabelSelection& selection) {
    for (iteration_ = 0;; ++iteration_) {
      const int live = sliced_->count();
      if (live < scores_.labels() || narrower_) allocate_rest();
      peaks_.assign(team_.size(), Peaks(live + 1));
      team_.run(tiles_.size(), [this](size_t t, int worker) { update_tile(t, worker); });

      std::vector<float> peaks = merge(peaks_, live + 1);
      const double rest = std::accumulate(tile_rest_.begin(), tile_rest_.end(), 0.0);
      const double mean_rest = rest / std::max<size_t>(scores_.tiling().padded_size(), 1);
      if (iteration_ > 0 && !selection.accept(peaks.back(), mean_rest, last())) return false;
      if (last()) return true;

      peaks.pop_back();
      choose_next_columns(selection, peaks);
      sliced_->bank.blur(team_);
    }
  }

 private:
  bool last() const { return iteration_ == request_.iterations; }
  bool has_rest() const { return sliced_->count() < scores_.labels(); }

  void allocate_rest() {
    if (!rest_.data()) rest_ = Buffer<float>(scores_.tiling().padded_size());
  }

  // A pass splats before its peaks are known, so a label retires one iteration after it fades.
  void choose_next_columns(LabelSelection& selection, const std::vector<float>& peaks) {
    if (narrower_) {
      selection.retire(sliced_->labels, peaks, narrower_->labels);
      sliced_ = std::exchange(narrower_, std::nullopt);
    } else if (iteration_ > 0 && iteration_ + 1 < request_.iterations) {
      std::vector<int> kept = selection.keep(sliced_->labels, peaks);
      if (kept != sliced_->labels) narrower_.emplace(std::move(kept), terms_, scores_.labels());
    }
  }

  Scratch scratch_of(int worker) const {
    const Planes planes = tile_planes_[worker];
    return {planes.from_row(5), planes[0], planes[1],
            planes[2],          planes[3], planes[4],
            chunk_planes_[worker]};
  }

  void update_tile(size_t t, int worker) {
    const Tile& tile = tiles_[t];
    const Scratch scratch = scratch_of(worker);
    const int live = sliced_->count();
    if (iteration_ == 0 && request_.start) {
      tile.gather(request_.start, live, scratch.q);
    } else {
      compute_marginals(tile, scratch, peaks_[worker]);
    }
    if (has_rest()) tile_rest_[t] = ConstValues(scratch.q[live], tile.size).sum();
    if (last()) return write_results(tile, scratch);

    if (request_.history) {
      tile.scatter(scratch.q, live, request_.history.from_row(size_t{1} * iteration_ * live));
    }
    if (narrower_) retire_labels(tile, scratch);
    (narrower_ ? narrower_ : sliced_)->bank.splat(t, scratch.q);
  }

  void compute_marginals(const Tile& tile, const Scratch& scratch, Peaks& peaks) const {
    std::vector<const float*> unary;
    for (int label : sliced_->labels) {
      unary.push_back(scores_.read(tile, label, scratch.q[unary.size()]));
    }
    if (has_rest()) {
      if (iteration_ == 0) pool_dormant_labels(tile, unary, scratch.spare);
      unary.push_back(&rest_[tile.offset]);
    }
    const int rows = static_cast<int>(unary.size());
    const bool wants_logits = last() && request_.logits;
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      const Planes chunk = scratch.q.from_point(p);
      for (int row = 0; row < rows; ++row) {
        simd::Row<kChunk>::load(unary[row] + p).store(chunk[row]);
      }
      if (iteration_ > 0) add_messages(tile.offset + p, chunk, scratch.message);
      if (!wants_logits) softmax(chunk, rows, scratch.shift + p, scratch.total + p, peaks);
    }
  }

  void add_messages(size_t point, Planes logits, Planes message) const {
    sliced_->bank.slice(point, sliced_->diagonal_taps, logits);
    for (const std::vector<Tap>& taps : sliced_->matrix_taps) {
      for (int row = 0; row < sliced_->count(); ++row) std::fill_n(message[row], kChunk, 0.0f);
      sliced_->bank.slice(point, taps, message);
      subtract_product(terms_[taps[0].lattice], false, sliced_->count(), message, logits);
    }
  }

  // The rest's logit, from what the live labels leave of the total: no dormant label is read.
  void pool_dormant_labels(const Tile& tile, const std::vector<const float*>& live,
                           float* spare) const {
    const int size = tile.padded_size;
    Values rest(&rest_[tile.offset], size);
    rest.setZero();
    for (const float* logits : live) {
      shifted_exp(logits, scores_.shift(tile), size, spare);
      rest += Values(spare, size);
    }
    rest = (ConstValues(scores_.total(tile), size) - rest).max(0.0f).log() +
           ConstValues(scores_.shift(tile), size);
  }

  // Moves the labels that narrower_ lacks into the rest, and closes their gaps in Q.
  void retire_labels(const Tile& tile, const Scratch& scratch) const {
    const int size = tile.padded_size;
    // Messages are not negative, so no unary is above this iteration's shift.
    Values rest(&rest_[tile.offset], size);
    if (has_rest()) {
      shifted_exp(rest.data(), scratch.shift, size, rest.data());
    } else {
      rest.setZero();
    }
    int kept = 0;
    for (int row = 0; row < sliced_->count(); ++row) {
      const int label = sliced_->labels[row];
      if (kept < narrower_->count() && narrower_->labels[kept] == label) {
        if (kept < row) std::copy_n(scratch.q[row], size, scratch.q[kept]);
        ++kept;
        continue;
      }
      shifted_exp(scores_.read(tile, label, scratch.spare), scratch.shift, size, scratch.spare);
      rest += Values(scratch.spare, size);
    }
    rest = rest.log() + Values(scratch.shift, size);
  }

  void write_results(const Tile& tile, const Scratch& scratch) const {
    const int size = tile.padded_size, live = sliced_->count();
    if (request_.logits) return tile.scatter(scratch.q, live, request_.logits);

    // A dormant label can win only where the rest outweighs the best live one, whose Q is
    // 1 / total.
    Values reciprocal(scratch.total, size);
    const bool dormant_matter =
        has_rest() &&
        (request_.marginals || (Values(scratch.q[live], size) * reciprocal).maxCoeff() > 0.99f);
    reciprocal = reciprocal.inverse();
    const bool wants_best = request_.labels || request_.confidence;
    if (wants_best) std::fill_n(scratch.best, size, -1.0f);
    for (int label = 0, row = 0; label < scores_.labels(); ++label) {
      const float* q = scratch.spare;
      if (row < live && sliced_->labels[row] == label) {
        q = scratch.q[row++];
      } else if (dormant_matter) {
        shifted_exp(scores_.read(tile, label, scratch.spare), scratch.shift, size, scratch.spare);
        Values(scratch.spare, size) *= reciprocal;
      } else {
        continue;
      }
      if (request_.marginals) tile.scatter(q, request_.marginals[label]);
      if (wants_best) keep_best(q, label, size, scratch.best, scratch.best_label);
    }
    if (request_.labels) tile.scatter(scratch.best_label, request_.labels);
    if (request_.confidence) tile.scatter(scratch.best, request_.confidence);
  }

  static void keep_best(const float* q, int label, int size, float* best, float* best_label) {
    using namespace simd;
    for (int p = 0; p < size; p += kLanes) {
      const Packet value = load(q + p), so_far = load(best + p);
      const Packet holds = Eigen::internal::pcmp_le(value, so_far);
      store(best_label + p,
            Eigen::internal::pselect(holds, load(best_label + p), all(static_cast<float>(label))));
      store(best + p, pmax(value, so_far));
    }
  }

  const Scores& scores_;
  const std::vector<Term>& terms_;
  const InferenceRequest& request_;
  const std::vector<Tile>& tiles_;
  Team& team_;
  int first_count_, iteration_ = 0;
  std::optional<Columns> sliced_, narrower_;  // A pass splats into narrower_ if there is one.
  Buffer<float> rest_;                        // The pooled logit of the dormant labels.
  WorkerPlanes tile_planes_, chunk_planes_;
  std::vector<Peaks> peaks_;
  std::vector<double> tile_rest_;
};

}  // namespace

int infer(const Scores& scores, const std::vector<Term>& terms, const InferenceRequest& request,
          Runtime runtime) {
  Team team(runtime, scores.tiling().padded_size());
  const std::vector<Term> no_terms;
  const std::vector<Term>& used = request.iterations > 0 ? terms : no_terms;
  const bool needs_all = request.exact || request.start || request.logits || request.history;
  LabelSelection selection(scores.peaks(), used, !needs_all);
  for (;;) {
    std::vector<int> live = selection.begin();
    const int count = static_cast<int>(live.size());
    if (MeanField(scores, used, request, std::move(live), team).run(selection)) return count;
  }
}

}  // namespace dcrf
