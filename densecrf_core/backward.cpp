// With G the gradient for an iteration's logits, and B = F^T G for a term's filter F:
//   d mu = -B Q^T      R = -sum of mu^T B      the previous G = Q * (R - sum over labels of Q * R)
// So one transposed filter per term gives everything, and the forward pass need only keep Q.
#include "filter_bank.hpp"
#include "mean_field.hpp"
#include "simd.hpp"

namespace dcrf {
namespace {

using simd::Values;

constexpr int kBackSpan = 8 * kChunk;

// Tiles are summed in fixed groups, so that the sums do not depend on the thread count. Each group
// has its own matrices, so large ones get fewer groups.
size_t group_count(size_t tiles, size_t matrix_size) {
  return std::min(tiles, std::clamp<size_t>((size_t{1} << 23) / matrix_size, 4, 64));
}

class Backward {
 public:
  Backward(const Tiling& tiling, const std::vector<Term>& terms, const BackwardRequest& request,
           Team& team)
      : tiles_(tiling.tiles()),
        terms_(terms),
        request_(request),
        team_(team),
        labels_(request.labels),
        matrix_size_(size_t{1} * labels_ * labels_),
        groups_(group_count(tiles_.size(), matrix_size_)),
        bank_(lattices_of(terms), labels_, team, Direction::kTransposed),
        planes_(team.size(), labels_, tiling.largest_tile()),
        spans_(team.size(), 2 * labels_, kBackSpan),
        group_sums_(groups_ * terms.size() * matrix_size_) {
    std::fill(group_sums_.begin(), group_sums_.end(), 0.0);
  }

  void run() {
    for (int step = request_.iterations; step >= 0; --step) {
      team_.run(groups_, [&](size_t group, int worker) {
        for (size_t t = group; t < tiles_.size(); t += groups_) {
          update_tile(step, t, worker);
          team_.checkpoint(worker);
        }
      });
      if (step > 0) bank_.blur();
    }
    const size_t size = terms_.size() * matrix_size_;
    std::fill_n(request_.mu_gradients, size, 0.0);
    for (size_t i = 0; i < group_sums_.size(); ++i)
      request_.mu_gradients[i % size] += group_sums_[i];
  }

 private:
  // Finds G for the logits that `step` iterations produce, and passes it on.
  void update_tile(int step, size_t t, int worker) {
    const Planes gradient = planes_[worker];
    const Tile& tile = tiles_[t];
    if (step == request_.iterations) {
      tile.gather(request_.logits_gradient, labels_, gradient);
      tile.scatter(gradient, labels_, request_.scores_gradient);
    } else {
      step_back(step, t, worker);
      add_to_scores_gradient(tile, gradient);
    }
    if (step == 0) return;
    if (request_.step_gradients) {
      tile.scatter(gradient, labels_, request_.step_gradients.from_row(first_row(step - 1)));
    }
    bank_.splat(t, gradient);
  }

  // Each span's Q is replaced by its G, so that little leaves the cache.
  void step_back(int step, size_t t, int worker) {
    const Planes q = planes_[worker];
    const Tile& tile = tiles_[t];
    tile.gather(request_.history.from_row(first_row(step)), labels_, q);
    // Padding must add nothing to the sums.
    for (int l = 0; l < labels_; ++l) std::fill(q[l] + tile.size, q[l] + tile.padded_size, 0.0f);
    std::vector<std::vector<Tap>> taps;
    for (size_t i = 0; i < terms_.size(); ++i) taps.push_back({bank_.read(t, i, worker)});
    for (int first = 0; first < tile.padded_size; first += kBackSpan) {
      step_back_span(t, first, taps, worker);
      if (labels_ > kManyLabels) team_.checkpoint(worker);
    }
  }

  void step_back_span(size_t t, int first, const std::vector<std::vector<Tap>>& taps, int worker) {
    const Planes q = planes_[worker].from_point(first);
    const Planes pulled = spans_[worker], filtered = pulled.from_row(labels_);
    const int size = std::min(kBackSpan, tiles_[t].padded_size - first);
    for (int l = 0; l < labels_; ++l) std::fill_n(pulled[l], size, 0.0f);
    for (size_t i = 0; i < terms_.size(); ++i) {
      for (int p = 0; p < size; p += kChunk) {
        const Planes chunk = filtered.from_point(p);
        slice(tiles_[t], Batch::chunk(first + p), taps[i], chunk, Direction::kTransposed, false);
        subtract_product(terms_[i], true, labels_, chunk, pulled.from_point(p));
      }
      double* sums = &group_sums_[(t % groups_ * terms_.size() + i) * matrix_size_];
      subtract_outer_product(filtered, q, labels_, size, sums);
    }
    Values mean(filtered[0], size);
    mean.setZero();
    for (int l = 0; l < labels_; ++l) mean += Values(q[l], size) * Values(pulled[l], size);
    for (int l = 0; l < labels_; ++l) Values(q[l], size) *= Values(pulled[l], size) - mean;
  }

  void add_to_scores_gradient(const Tile& tile, Planes gradient) const {
    for (int l = 0; l < labels_; ++l) {
      const float* from = gradient[l];
      for (const Run& run : tile.runs) {
        float* to = request_.scores_gradient[l] + run.start;
        for (int i = 0, length = run.length; i < length; ++i) to[i] += from[i];
        from += run.length;
      }
    }
  }

  size_t first_row(int iteration) const { return size_t{1} * iteration * labels_; }

  const std::vector<Tile>& tiles_;
  const std::vector<Term>& terms_;
  const BackwardRequest& request_;
  Team& team_;
  int labels_;
  size_t matrix_size_, groups_;
  FilterBank bank_;
  WorkerPlanes planes_, spans_;
  Buffer<double> group_sums_;
};

}  // namespace

void backward(const Tiling& tiling, const std::vector<Term>& terms, const BackwardRequest& request,
              Runtime runtime) {
  Team team(runtime, tiling.padded_size());
  Backward(tiling, terms, request, team).run();
}

}  // namespace dcrf
