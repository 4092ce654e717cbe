// Within a simplex the weights are linear in the features (Kraehenbuehl and Koltun 2013). They
// enter left . filter(right) through the slice, through the splat, and through the normalization.
#include "filter_bank.hpp"
#include "mean_field.hpp"
#include "simplex.hpp"

namespace dcrf {
namespace {

class WeightGradient {
 public:
  WeightGradient(const Lattice& lattice, Team& team)
      : lattice_(lattice),
        tiles_(lattice.tiling.tiles()),
        team_(team),
        gradient_(lattice.weights.size()),
        total_gradient_(lattice.tiling.array_size(), 0.0f) {
    std::fill(gradient_.begin(), gradient_.end(), 0.0f);
  }

  // Adds the gradient of left . filter(right) at a fixed normalization. The splat's share is the
  // slice's share of the transposed product.
  void add_product(ConstPlanes left, ConstPlanes right, int rows) {
    add_slice(left, right, rows, Direction::kForward, Normalization::kAfter);
    add_slice(right, left, rows, Direction::kTransposed, Normalization::kBefore);
  }

  // The totals are n = K1, so their share is one more product, with the normalization undone.
  void add_normalization() {
    if (lattice_.normalization == Normalization::kNone) return;
    std::vector<float> left = total_gradient_, right(left.size());
    for (const Tile& tile : tiles_) {
      tile.for_each_point([&](size_t point, size_t index) {
        left[index] /= lattice_.factor(Normalization::kAfter, point);
        right[index] = 1 / lattice_.factor(Normalization::kBefore, point);
      });
    }
    add_product({left.data(), 0}, {right.data(), 0}, 1);
  }

  void write_feature_gradient(Planes out) const {
    const int d = lattice_.features.count();
    const WorkerPlanes scratch(team_.size(), d, lattice_.tiling.largest_tile());
    team_.run(tiles_.size(), [&](size_t t, int worker) {
      Simplices simplices(d);
      lattice_.features.read(tiles_[t], scratch[worker]);
      for (int p = 0; p < tiles_[t].padded_size; p += kChunk) {
        const Planes chunk = scratch[worker].from_point(p);
        simplices.locate(chunk);
        simplices.pull_back(chunk_gradient(tiles_[t].offset + p), chunk);
      }
      tiles_[t].scatter(scratch[worker], d, out);
    });
  }

 private:
  Planes chunk_gradient(size_t point) const {
    return {&gradient_[point * lattice_.corners], kChunk};
  }

  void add_slice(ConstPlanes sliced, ConstPlanes splatted, int rows, Direction direction,
                 Normalization side) {
    const float power = lattice_.power(side);
    FilterBank bank({&lattice_}, rows, team_, direction);
    const WorkerPlanes scratch(team_.size(), 2 * rows + 1, lattice_.tiling.largest_tile());
    team_.run(tiles_.size(), [&](size_t t, int worker) {
      tiles_[t].gather(splatted, rows, scratch[worker]);
      bank.splat(t, scratch[worker]);
    });
    bank.blur();
    team_.run(tiles_.size(), [&](size_t t, int worker) {
      const Tile& tile = tiles_[t];
      const Planes factors = scratch[worker], filtered = factors.from_row(rows);
      const Tap blurred = bank.read(t, 0, worker);
      tile.gather(sliced, rows, factors);
      for (int p = 0; p < tile.padded_size; p += kChunk) {
        bank.differentiate_slice(tile, blurred, p, factors.from_point(p),
                                 chunk_gradient(tile.offset + p));
      }
      if (power == 0) return;
      float* total = filtered[rows];
      tile.gather(total_gradient_.data(), total);
      bank.slice(tile, blurred, filtered);
      for (int p = 0; p < tile.size; ++p) {
        const float scale = lattice_.factor(side, tile.offset + p);
        const float per_total = power == 1 ? scale : scale * scale;
        for (int r = 0; r < rows; ++r)
          total[p] -= power * per_total * factors[r][p] * filtered[r][p];
      }
      tile.scatter(total, total_gradient_.data());
    });
  }

  const Lattice& lattice_;
  const std::vector<Tile>& tiles_;
  Team& team_;
  Buffer<float> gradient_;             // [chunk][corner][point]
  std::vector<float> total_gradient_;  // For n, in array order.
};

}  // namespace

void feature_gradient(const Lattice& lattice, ConstPlanes left, ConstPlanes right, int rows,
                      Planes gradient, Runtime runtime) {
  Team team(runtime, lattice.tiling.padded_size());
  WeightGradient weights(lattice, team);
  weights.add_product(left, right, rows);
  weights.add_normalization();
  weights.write_feature_gradient(gradient);
}

}  // namespace dcrf
