// With G the gradient for an iteration's logits, and B = F^T G for a term's filter F:
//   d mu = -B Q^T      R = -sum of mu^T B      the previous G = Q * (R - sum over labels of Q * R)
// So one transposed filter per term gives everything, and the forward pass need only keep Q.
#include "filter_bank.hpp"
#include "mean_field.hpp"
#include "simd.hpp"

namespace dcrf {
namespace {

using simd::Values;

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
        planes_(team.size(), 3 * labels_ + 1, tiling.largest_tile()),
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

  void step_back(int step, size_t t, int worker) {
    const Planes gradient = planes_[worker];
    const Tile& tile = tiles_[t];
    const int size = tile.padded_size;
    const Planes q = gradient.from_row(labels_), filtered = q.from_row(labels_);
    tile.gather(request_.history.from_row(first_row(step)), labels_, q);
    for (int l = 0; l < labels_; ++l) {
      std::fill(q[l] + tile.size, q[l] + size, 0.0f);  // Padding must add nothing to the sums.
      std::fill_n(gradient[l], size, 0.0f);
    }
    for (size_t i = 0; i < terms_.size(); ++i) {
      bank_.slice(tile, bank_.read(t, i, worker), filtered);
      double* sums = &group_sums_[(t % groups_ * terms_.size() + i) * matrix_size_];
      subtract_outer_product(filtered, q, labels_, size, sums);
      for (int p = 0; p < size; p += kChunk) {
        subtract_product(terms_[i], true, labels_, filtered.from_point(p), gradient.from_point(p));
        if (labels_ > kManyLabels) team_.checkpoint(worker);
      }
    }
    Values mean(filtered[labels_], size);
    mean.setZero();
    for (int l = 0; l < labels_; ++l) mean += Values(q[l], size) * Values(gradient[l], size);
    for (int l = 0; l < labels_; ++l) {
      Values row(gradient[l], size);
      row = Values(q[l], size) * (row - mean);
    }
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
  WorkerPlanes planes_;
  Buffer<double> group_sums_;
};

}  // namespace

void backward(const Tiling& tiling, const std::vector<Term>& terms, const BackwardRequest& request,
              Runtime runtime) {
  Team team(runtime, tiling.padded_size());
  Backward(tiling, terms, request, team).run();
}

}  // namespace dcrf
