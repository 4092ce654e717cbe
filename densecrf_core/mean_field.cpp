// One pass over a tile does a whole iteration's work on points: slice, softmax, splat. Q lives only
// in the worker's scratch, and reaches memory once, at the end.
#include "mean_field.hpp"

#include <iterator>
#include <numeric>
#include <optional>
#include <utility>

#include "filter_bank.hpp"
#include "label_selection.hpp"
#include "simd.hpp"
#include "softmax.hpp"

namespace dcrf {
namespace {

using simd::Values;

// The labels being filtered, and how each term's result joins their logits.
struct Columns {
  Columns(std::vector<int> live, const std::vector<Term>& terms, int all_labels)
      : labels(std::move(live)) {
    for (int i = 0; i < static_cast<int>(terms.size()); ++i) {
      if (terms[i].is_diagonal(all_labels)) {
        Tap& tap = diagonal_taps.emplace_back(Tap{i, {}});
        for (int label : labels) tap.gains.push_back(-terms[i].mu[label]);
      } else {
        matrix_taps.push_back({{i, std::vector<float>(all_labels, 1.0f)}});
      }
    }
  }
  int count() const { return static_cast<int>(labels.size()); }

  std::vector<int> labels;
  std::vector<Tap> diagonal_taps;             // Sliced together.
  std::vector<std::vector<Tap>> matrix_taps;  // Sliced one by one.
};

// One worker's planes for the tile at hand.
struct Scratch {
  static constexpr int kSingleRows = 5;

  Scratch(Planes planes, Planes chunk)
      : shift(planes[0]),
        total(planes[1]),
        spare(planes[2]),
        best(planes[3]),
        best_label(planes[4]),
        q(planes.from_row(kSingleRows)),
        message(chunk) {}

  float *shift, *total, *spare, *best, *best_label;
  Planes q;        // A row per live label, then one for the dormant pool.
  Planes message;  // One chunk of a matrix term's filtered Q.
};

std::vector<int> without(const std::vector<int>& labels, const std::vector<int>& kept) {
  std::vector<int> others;
  std::set_difference(labels.begin(), labels.end(), kept.begin(), kept.end(),
                      std::back_inserter(others));
  return others;
}

// Labels come in ascending order, so a tie stays with the lowest.
void keep_best(const float* q, int label, int size, float* best, float* best_label) {
  using namespace simd;
  for (int p = 0; p < size; p += kLanes) {
    const Packet value = load(q + p), so_far = load(best + p);
    const Packet holds = Eigen::internal::pcmp_le(value, so_far);
    store(best_label + p,
          Eigen::internal::pselect(holds, load(best_label + p), all(static_cast<float>(label))));
    store(best + p, pmax(value, so_far));
  }
}

// One attempt at the inference.
class MeanField {
 public:
  MeanField(const Scores& scores, const std::vector<Term>& terms, const InferenceRequest& request,
            const std::vector<int>& live, std::vector<int> dormant, Team& team)
      : scores_(scores),
        terms_(terms),
        request_(request),
        tiles_(scores.tiling().tiles()),
        team_(team),
        live_(live, terms, scores.labels()),
        bank_(lattices_of(terms), live_.count()),
        retiring_(std::move(dormant)),
        tile_planes_(team.size(), Scratch::kSingleRows + live.size() + 1,
                     scores.tiling().largest_tile()),
        chunk_planes_(team.size(), live.size(), kChunk) {
    // The results are allocated but not yet touched, so the system has not counted them.
    const size_t arrays =
        (request.marginals || request.logits) + (request.history ? request.iterations : 0);
    require_memory(bank_.bytes() +
                   arrays * scores.labels() * scores.tiling().size() * sizeof(float));
  }

  // False if the dormant labels turned out to matter.
  bool run(LabelSelection& selection) {
    DormantPower previous;
    for (iteration_ = 0;; ++iteration_) {
      if (!pool_ && !retiring_.empty()) pool_.emplace(scores_, team_.size());
      peaks_.assign(team_.size(), Peaks(live_.count() + 1));
      team_.run(tiles_.size(), [this](size_t t, int worker) { update_tile(t, worker); });

      const DormantPower power = pool_ ? pool_->power() : DormantPower();
      if (iteration_ > 0 && !selection.accept(previous, power, iteration_ == 1, remaining() == 0))
        return false;
      if (remaining() == 0) return true;
      previous = power;
      bank_.blur(team_);
      choose_next_labels(selection);
    }
  }

 private:
  int remaining() const { return request_.iterations - iteration_; }
  bool has_dormant() const { return live_.count() < scores_.labels(); }

  // A pass splats before its peaks are known, so a label retires one iteration after it fades.
  void choose_next_labels(const LabelSelection& selection) {
    std::vector<float> peaks(scores_.labels());
    const std::vector<float> live_peaks = merge(peaks_, live_.count());
    for (int row = 0; row < live_.count(); ++row) peaks[live_.labels[row]] = live_peaks[row];
    if (iteration_ > 0) live_ = Columns(without(live_.labels, retiring_), terms_, scores_.labels());
    retiring_ = without(live_.labels, selection.choose(live_.labels, peaks, {}));
    if (remaining() < 3) retiring_.clear();  // Too late to repay the move.
    bank_.narrow(live_.count() - static_cast<int>(retiring_.size()));
  }

  void update_tile(size_t t, int worker) {
    const Tile& tile = tiles_[t];
    const Scratch scratch(tile_planes_[worker], chunk_planes_[worker]);
    const int live = live_.count();
    if (iteration_ == 0 && pool_) pool_->add(t, retiring_, true, worker);
    if (iteration_ == 0 && request_.start) {
      tile.gather(request_.start, live, scratch.q);
    } else {
      compute_marginals(tile, scratch, worker);
    }
    if (iteration_ > 0 && !retiring_.empty()) {
      pool_->add(t, retiring_, !has_dormant(), worker);
      drop_retiring_rows(tile, scratch.q);
    }
    if (pool_) pool_->measure(t, scratch.shift, scratch.total);
    if (remaining() == 0) return write_results(tile, scratch);

    if (request_.history) {
      tile.scatter(scratch.q, live, request_.history.from_row(size_t{1} * iteration_ * live));
    }
    bank_.splat(t, scratch.q);
  }

  void compute_marginals(const Tile& tile, const Scratch& scratch, int worker) {
    int rows = 0;
    for (int label : live_.labels) scores_.read(tile, label, scratch.q[rows++]);
    if (has_dormant()) std::copy_n(pool_->logits(tile), tile.padded_size, scratch.q[rows++]);
    const bool wants_logits = remaining() == 0 && request_.logits;
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      const Planes chunk = scratch.q.from_point(p);

      if (iteration_ > 0) add_messages(tile.offset + p, chunk, scratch.message);
      if (!wants_logits) softmax(chunk, rows, scratch.shift + p, scratch.total + p, peaks_[worker]);
      if (rows > kManyLabels) team_.checkpoint(worker);
    }
  }

  void add_messages(size_t point, Planes logits, Planes message) const {
    bank_.slice(point, live_.diagonal_taps, logits);
    for (const std::vector<Tap>& taps : live_.matrix_taps) {
      for (int row = 0; row < live_.count(); ++row) std::fill_n(message[row], kChunk, 0.0f);
      bank_.slice(point, taps, message);
      subtract_product(terms_[taps[0].lattice], false, live_.count(), message, logits);
    }
  }

  void drop_retiring_rows(const Tile& tile, Planes q) const {
    for (int kept = 0, row = 0; row < live_.count(); ++row) {
      if (std::binary_search(retiring_.begin(), retiring_.end(), live_.labels[row])) continue;
      if (row > kept) std::copy_n(q[row], tile.padded_size, q[kept]);
      ++kept;
    }
  }

  void write_results(const Tile& tile, const Scratch& scratch) const {
    const int size = tile.padded_size, live = live_.count();
    if (request_.logits) return tile.scatter(scratch.q, live, request_.logits);

    // The largest row's Q is 1 / total, so a dormant label can win only if the pool's reaches that.
    Values total(scratch.total, size);
    const bool dormant_matter =
        has_dormant() &&
        (request_.marginals || (Values(scratch.q[live], size) * total).maxCoeff() > 0.99f);
    const bool wants_best = request_.labels || request_.confidence;
    if (wants_best) {
      std::fill_n(scratch.best, size, -1.0f);
      std::fill_n(scratch.best_label, size, 0.0f);
    }
    for (int label = 0, row = 0; label < scores_.labels(); ++label) {
      const float* q = scratch.spare;
      if (row < live && live_.labels[row] == label) {
        q = scratch.q[row++];
      } else if (dormant_matter) {
        scores_.read(tile, label, scratch.spare);
        probabilities(scratch.spare, scratch.shift, scratch.total, size, scratch.spare);
      } else {
        continue;
      }
      if (request_.marginals) tile.scatter(q, request_.marginals[label]);
      if (wants_best) keep_best(q, label, size, scratch.best, scratch.best_label);
    }
    if (request_.labels) tile.scatter(scratch.best_label, request_.labels);
    if (request_.confidence) tile.scatter(scratch.best, request_.confidence);
  }

  const Scores& scores_;
  const std::vector<Term>& terms_;
  const InferenceRequest& request_;
  const std::vector<Tile>& tiles_;
  Team& team_;
  int iteration_ = 0;
  Columns live_;
  FilterBank bank_;
  std::vector<int> retiring_;  // The labels that join the pool in this pass.
  std::optional<DormantPool> pool_;
  WorkerPlanes tile_planes_, chunk_planes_;
  std::vector<Peaks> peaks_;
};

}  // namespace

int infer(const Scores& scores, const std::vector<Term>& terms, const InferenceRequest& request,
          Runtime runtime) {
  Team team(runtime, scores.tiling().padded_size());
  const std::vector<Term> used = request.iterations > 0 ? terms : std::vector<Term>();
  const bool needs_all = request.exact || request.start || request.logits || request.history;
  LabelSelection selection(used, scores.labels(), !needs_all && !scores.huge());
  std::vector<int> labels(scores.labels());
  std::iota(labels.begin(), labels.end(), 0);
  for (;;) {
    const std::vector<int> live = selection.choose(labels, scores.peaks(), scores.powers());
    if (MeanField(scores, used, request, live, without(labels, live), team).run(selection)) {
      return static_cast<int>(live.size());
    }
  }
}

}  // namespace dcrf
