#include "filter_bank.hpp"

#include <array>

#include "filter_kernels.hpp"

namespace dcrf {

using namespace kernels;

FilterBank::FilterBank(std::vector<const Lattice*> lattices, int columns, Direction direction,
                       Scaling scaling)
    : lattices_(std::move(lattices)), columns_(columns), direction_(direction), scaling_(scaling) {
  const auto padded_rows = [](const Lattice* lattice) { return (lattice->rows() + 15) / 16 * 16; };
  size_t rows = 0;
  for (const Lattice* lattice : lattices_) rows += padded_rows(lattice);
  storage_ = Buffer<float>(rows * width_for(columns));
  float* next = storage_.data();
  for (int first = 0; first < columns; first += kMaxWidth) {
    Pack pack{first, std::min(kMaxWidth, columns - first), pack_width(columns - first), {}};
    for (const Lattice* lattice : lattices_) {
      pack.rows.push_back(next);
      next += padded_rows(lattice) * pack.width;
    }
    packs_.push_back(std::move(pack));
  }
}

int FilterBank::width_for(int columns) {
  return columns - columns % kMaxWidth + pack_width(columns % kMaxWidth);
}

const float* FilterBank::scale(int index, size_t point, bool splatting) const {
  static const std::array<float, kChunk> ones = [] {
    std::array<float, kChunk> values;
    values.fill(1);
    return values;
  }();
  const Lattice& lattice = *lattices_[index];
  const bool before = splatting == (direction_ == Direction::kForward);
  const bool scaled = before ? lattice.scales_before() : lattice.scales_after();
  return scaled && scaling_ == Scaling::kNormalized ? &lattice.scale[point] : ones.data();
}

void FilterBank::splat(size_t t, ConstPlanes values) {
  if (lattices_.empty()) return;
  const Tile& tile = lattices_[0]->tiling.tiles()[t];
  const int count = static_cast<int>(lattices_.size());
  for (const Pack& pack : packs_) {
    with_width(pack.width, [&](auto width) {
      constexpr int W = decltype(width)::value;
      for (int i = 0; i < count; ++i) {
        const std::vector<size_t>& rows = lattices_[i]->tile_rows;
        std::fill(pack.rows[i] + rows[t] * W, pack.rows[i] + rows[t + 1] * W, 0.0f);
      }
      alignas(64) float block[kChunk * W];
      for (int p = 0; p < tile.size; p += kChunk) {
        planes_to_block<W>(values.from_row(pack.first).from_point(p), pack.columns, block);
        const size_t point = tile.offset + p;
        for (int i = 0; i < count; ++i) {
          with_corners(lattices_[i]->corners, [&](auto corners) {
            kernels::splat<W>(Corners(*lattices_[i], point), corners,
                              std::min(kChunk, tile.size - p), scale(i, point, true), block,
                              pack.rows[i]);
          });
        }
      }
    });
  }
}

void FilterBank::blur(Team& team) {
  // One array at a time, through all its passes, so that it stays in cache.
  for (const Pack& pack : packs_) {
    for (size_t i = 0; i < lattices_.size(); ++i) {
      const Lattice& lattice = *lattices_[i];
      const auto run = [&](const auto& list, auto kernel) {
        team.run(list.parts(), [&](size_t part, int) {
          const size_t first = list.cuts[part];
          kernel(list.items.data() + first, list.cuts[part + 1] - first, pack.rows[i]);
        });
      };
      with_width(pack.width, [&](auto width) {
        constexpr int W = decltype(width)::value;
        run(lattice.ghosts, exchange<W, true>);
        for (int step = 0; step < lattice.corners; ++step) {
          const int axis = direction_ == Direction::kForward ? step : lattice.corners - 1 - step;
          run(lattice.lines[axis], kernels::blur<W>);
        }
        run(lattice.ghosts, exchange<W, false>);
      });
    }
  }
}

void FilterBank::slice(size_t point, const std::vector<Tap>& taps, Planes out) const {
  if (taps.empty()) return;
  for (const Pack& pack : packs_) {
    with_width(pack.width, [&](auto width) {
      constexpr int W = decltype(width)::value;
      alignas(64) float block[kChunk * W] = {};
      for (const Tap& tap : taps) {
        const Lattice& lattice = *lattices_[tap.lattice];
        float gains[W] = {};
        for (int c = 0; c < pack.columns; ++c) {
          gains[c] = lattice.blur_correction * (tap.gains ? tap.gains[pack.first + c] : 1);
        }
        with_corners(lattice.corners, [&](auto corners) {
          kernels::slice<W>(Corners(lattice, point), corners, scale(tap.lattice, point, false),
                            gains, pack.rows[tap.lattice], block);
        });
      }
      add_block_to_planes<W>(block, pack.columns, out.from_row(pack.first));
    });
  }
}

void FilterBank::slice_tile(size_t t, int lattice, Planes out) const {
  const Tile& tile = lattices_[lattice]->tiling.tiles()[t];
  const std::vector<Tap> taps = {{lattice, nullptr}};
  for (int c = 0; c < columns_; ++c) std::fill_n(out[c], tile.padded_size, 0.0f);
  for (int p = 0; p < tile.padded_size; p += kChunk) slice(tile.offset + p, taps, out.from_point(p));
}

void FilterBank::differentiate_slice(size_t point, ConstPlanes values, Planes out) const {
  const Lattice& lattice = *lattices_[0];
  const Corners simplex(lattice, point);
  const float* scales = scale(0, point, false);
  for (const Pack& pack : packs_) {
    for (int p = 0; p < kChunk; ++p) {
      for (int m = 0; m < lattice.corners; ++m) {
        const float* row =
            pack.rows[0] + (simplex.base_row + simplex.rows[m * kChunk + p]) * pack.width;
        float sum = 0;
        for (int c = 0; c < pack.columns; ++c) sum += row[c] * values[pack.first + c][p];
        out[m][p] += sum * scales[p] * lattice.blur_correction;
      }
    }
  }
}

void filter(const Lattice& lattice, ConstPlanes values, int rows, Direction direction, Planes out,
            Runtime runtime) {
  const std::vector<Tile>& tiles = lattice.tiling.tiles();
  Team team(runtime, lattice.tiling.padded_size());
  const WorkerPlanes scratch(team.size(), kMaxWidth, lattice.tiling.largest_tile());
  for (int first = 0; first < rows; first += kMaxWidth) {
    const int count = std::min(kMaxWidth, rows - first);
    FilterBank bank({&lattice}, count, direction);
    team.run(tiles.size(), [&](size_t t, int worker) {
      tiles[t].gather(values.from_row(first), count, scratch[worker]);
      bank.splat(t, scratch[worker]);
    });
    bank.blur(team);
    team.run(tiles.size(), [&](size_t t, int worker) {
      bank.slice_tile(t, 0, scratch[worker]);
      tiles[t].scatter(scratch[worker], count, out.from_row(first));
    });
  }
}

}  // namespace dcrf
