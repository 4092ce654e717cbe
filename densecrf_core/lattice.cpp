#include "lattice.hpp"

#include <cmath>
#include <cstring>

#include "filter_bank.hpp"
#include "join_tiles.hpp"
#include "patches.hpp"
#include "simd.hpp"

namespace dcrf {
namespace {

using namespace simd;

// A point's total weight n is a weighted mean of its corners' totals, and it divides by a concave
// power of n. By Jensen's inequality it slices at most the largest of value / total^power.
void set_row_gains(Lattice& lattice, size_t t, const float* blurred_ones) {
  const float power = lattice.power(Normalization::kAfter), correction = lattice.blur_correction;
  float* gains = &lattice.row_gains[lattice.tile_rows[t]];
  const size_t rows = lattice.rows_of(t);
  for (size_t row = 0; row < rows; ++row) {
    const float total = std::max(blurred_ones[row] * correction, 1e-30f);
    gains[row] = correction / (power == 1 ? total : power > 0 ? std::sqrt(total) : 1);
  }
  if (lattice.patches.empty()) return;
  const std::uint8_t* touched = lattice.patches[t].touched.data();
  for (size_t row = 0; row < rows; ++row) gains[row] *= touched[row];
}

// Filters ones to get each point's total weight n, and normalizes by it.
void normalize(Lattice& lattice, Team& team) {
  const std::vector<Tile>& tiles = lattice.tiling.tiles();
  const Normalization kind = lattice.normalization;
  FilterBank bank({&lattice}, 1, team);
  const std::vector<float> ones(lattice.tiling.largest_tile(), 1.0f);
  team.run(tiles.size(), [&](size_t t, int) { bank.splat(t, {ones.data(), 0}); });
  bank.blur();

  const bool one_sided = kind == Normalization::kBefore || kind == Normalization::kAfter;
  Buffer<float> scale(one_sided ? lattice.tiling.padded_size() : 0);
  lattice.row_gains = Buffer<float>(lattice.rows());
  std::vector<float> largest(team.size(), 1.0f);
  team.run(tiles.size(), [&](size_t t, int worker) {
    const Tap blurred = bank.read(t, 0, worker);
    set_row_gains(lattice, t, blurred.rows.data);
    alignas(64) float totals[kTilePoints];  // Eigen rounds an unaligned head differently.
    bank.slice(tiles[t], blurred, {totals, 0});
    simd::Values n(totals, tiles[t].padded_size);
    if (one_sided) {
      simd::Values(&scale[tiles[t].offset], n.size()) = n.inverse();
    } else if (kind == Normalization::kNone) {
      largest[worker] = std::max(largest[worker], n.maxCoeff());
    } else {
      for (int p = 0; p < tiles[t].padded_size; p += kLanes) {
        store(totals + p, pdiv(all(1), Eigen::internal::psqrt(load(totals + p))));
      }
      float* weights = &lattice.weights[tiles[t].offset * lattice.corners];
      for (int p = 0, size = tiles[t].padded_size, corners = lattice.corners; p < size;
           p += kGroup) {
        const Row<kGroup> factor = Row<kGroup>::load(totals + p);
        for (int m = 0; m < corners; ++m, weights += kGroup) {
          Row<kGroup>::zero().plus(factor, Row<kGroup>::load(weights)).store(weights);
        }
      }
    }
  });
  lattice.scale = std::move(scale);
  lattice.gain = *std::max_element(largest.begin(), largest.end());
}

}  // namespace

Lattice::Lattice(const Tiling& tiling, Features given, Normalization normalization, Runtime runtime)
    : tiling(tiling),
      features(std::move(given)),
      normalization(normalization),
      corners(features.count() + 1),
      blur_correction(1 / (1 + std::ldexp(1.0f, -features.count()))),
      weights(tiling.padded_size() * corners),
      corner_rows(tiling.padded_size() * corners),
      base_rows(tiling.padded_size() / kChunk) {
  require_memory(weights.size() * (sizeof(float) + sizeof(std::uint16_t)));
  Team team(runtime, tiling.padded_size());
  features.find_bounds(tiling, team);
  if (suits_patches(tiling, features)) {
    lay_patches(*this, team);
  } else {
    const KeyCode code(features);
    const Buckets buckets(code, tiling.size());
    join_tiles(*this, code, buckets, find_tile_vertices(*this, code, buckets, team), team);
  }
  normalize(*this, team);
}

void Lattice::set_weights(size_t point, const float* chunk) {
  float* to = &weights[first_corner(point)];
  for (int p = 0, count = corners; p < kChunk; p += kGroup) {
    for (int m = 0; m < count; ++m, to += kGroup)
      Row<kGroup>::load(chunk + m * kChunk + p).store(to);
  }
}

void Lattice::set_rows(size_t point, const std::uint16_t* chunk, size_t base_row) {
  base_rows[point / kChunk] = static_cast<std::uint32_t>(base_row);
  std::uint16_t* to = &corner_rows[first_corner(point)];
  for (int p = 0, count = corners; p < kChunk; p += kGroup) {
    for (int m = 0; m < count; ++m, to += kGroup) {
      std::uint16_t group[kGroup];
      std::memcpy(group, chunk + m * kChunk + p, sizeof(group));
      for (std::uint16_t& row : group) row *= kRowUnit;
      std::memcpy(to, group, sizeof(group));
    }
  }
}

Box Lattice::reach_of(const Box& box) const {
  std::array<double, 3> reach = {HUGE_VAL, HUGE_VAL, HUGE_VAL};
  for (int j = 1; j <= features.axes; ++j) {
    // Along feature j a simplex is this long. The splat and the slice cross one each, and the blur
    // two. The rest is for rounding, which grows with the distance from zero.
    const double simplex = std::sqrt(1.5 * j / (j + 1));
    double farthest = 0;
    for (const auto& [low, high] : features.bounds) farthest = std::max({farthest, -low, high});
    reach[3 - j] = (4 * simplex + 1e-6 * corners * farthest) * features.widths[j - 1] + 1;
  }
  return tiling.around(box, reach);
}

float Lattice::factor(Normalization side, size_t point) const {
  if (normalization != Normalization::kSymmetric) return normalization == side ? scale[point] : 1;
  float sum = 0;  // The weights summed to one.
  for (int m = 0; m < corners; ++m) sum += weights[first_corner(point) + m * kGroup];
  return sum;
}

}  // namespace dcrf
