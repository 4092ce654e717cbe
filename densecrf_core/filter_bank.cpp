#include "filter_bank.hpp"

#include <utility>

#include "filter_kernels.hpp"

namespace dcrf {

using namespace kernels;

FilterBank::FilterBank(std::vector<const Lattice*> lattices, int columns, Direction direction)
    : lattices_(std::move(lattices)),
      columns_(columns),
      splat_columns_(columns),
      splat_side_(Normalization::kBefore),
      slice_side_(Normalization::kAfter) {
  if (direction == Direction::kTransposed) std::swap(splat_side_, slice_side_);
  size_t rows = 0;
  for (const Lattice* lattice : lattices_) rows += lattice->rows();
  frugal_ = rows > 0 && rows > lattices_[0]->tiling.padded_size();

  for (int first = 0; first < columns; first += kMaxWidth) {
    Pack pack{
        first, std::min(kMaxWidth, columns - first), pack_width(columns - first, frugal_), {}};
    for (const Lattice* lattice : lattices_) pack.rows.emplace_back(lattice->rows() * pack.width);
    packs_.push_back(std::move(pack));
  }
  require_memory(bytes());
}

size_t FilterBank::bytes() const {
  size_t floats = 0;
  for (const Pack& pack : packs_) {
    for (const Buffer<float>& rows : pack.rows) floats += rows.size();
  }
  return floats * sizeof(float);
}

int FilterBank::width_for(int columns) {
  return columns - columns % kMaxWidth + pack_width(columns % kMaxWidth, false);
}

void FilterBank::splat(size_t t, ConstPlanes values) {
  if (lattices_.empty()) return;
  const Tile& tile = lattices_[0]->tiling.tiles()[t];
  for (const Pack& pack : packs_) {
    const int columns = std::min(kMaxWidth, splat_columns_ - pack.first);
    if (columns <= 0) break;
    with_width(pack_width(columns, frugal_), [&](auto width) {
      constexpr int W = decltype(width)::value;
      // Where row 0 would be. A narrower tile starts where it did, inside its own old rows.
      const auto origin = [&](size_t i) {
        return pack.rows[i].data() + lattices_[i]->tile_rows[t] * (pack.width - W);
      };
      for (size_t i = 0; i < lattices_.size(); ++i) {
        const std::vector<size_t>& rows = lattices_[i]->tile_rows;
        std::fill(origin(i) + rows[t] * W, origin(i) + rows[t + 1] * W, 0.0f);
      }
      alignas(64) float block[kChunk * W];
      for (int p = 0; p < tile.size; p += kChunk) {
        planes_to_block<W>(values.from_row(pack.first).from_point(p), columns, block);
        const size_t point = tile.offset + p;
        for (size_t i = 0; i < lattices_.size(); ++i) {
          const Lattice& lattice = *lattices_[i];
          with_corners(lattice.corners, [&](auto corners) {
            kernels::splat<W>(Corners(lattice, point), corners, std::min(kChunk, tile.size - p),
                              lattice.scale_on(splat_side_, point), block, origin(i));
          });
        }
      }
    });
  }
}

// Frees the packs that are now empty, and closes the gaps between the last one's tiles.
void FilterBank::finish_narrowing() {
  columns_ = splat_columns_;
  while (packs_.back().first >= columns_) packs_.pop_back();
  Pack& pack = packs_.back();
  pack.columns = columns_ - pack.first;
  const int old_width = std::exchange(pack.width, pack_width(pack.columns, frugal_));
  if (pack.width == old_width) return;
  for (size_t i = 0; i < lattices_.size(); ++i) {
    const std::vector<size_t>& rows = lattices_[i]->tile_rows;
    float* values = pack.rows[i].data();
    for (size_t t = 1; t + 1 < rows.size(); ++t) {
      const float* from = values + rows[t] * old_width;
      std::copy(from, from + (rows[t + 1] - rows[t]) * pack.width, values + rows[t] * pack.width);
    }
  }
}

void FilterBank::blur(Team& team) {
  if (splat_columns_ < columns_) finish_narrowing();
  // One array at a time, through all its passes, so that it stays in cache.
  for (const Pack& pack : packs_) {
    for (size_t i = 0; i < lattices_.size(); ++i) {
      const Lattice& lattice = *lattices_[i];
      const auto run = [&](const auto& list, auto kernel) {
        team.run(list.parts(), [&](size_t part, int) {
          const size_t first = list.cuts[part];
          kernel(list.items.data() + first, list.cuts[part + 1] - first, pack.rows[i].data());
        });
      };
      with_width(pack.width, [&](auto width) {
        constexpr int W = decltype(width)::value;
        run(lattice.ghosts, exchange<W, true>);
        for (int step = 0; step < lattice.corners; ++step) {
          const int axis =
              splat_side_ == Normalization::kBefore ? step : lattice.corners - 1 - step;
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
      alignas(64) static constexpr float kZeros[kChunk * W] = {};
      alignas(64) float block[kChunk * W];
      const float* before = kZeros;
      for (const Tap& tap : taps) {
        const Lattice& lattice = *lattices_[tap.lattice];
        float gains[W] = {};
        std::copy_n(&tap.gains[pack.first], pack.columns, gains);
        with_corners(lattice.corners, [&](auto corners) {
          kernels::slice<W>(Corners(lattice, point), corners, lattice.scale_on(slice_side_, point),
                            Row<W>::load(gains) * lattice.blur_correction,
                            pack.rows[tap.lattice].data(), before, block);
        });
        before = block;
      }
      add_block_to_planes<W>(block, pack.columns, out.from_row(pack.first));
    });
  }
}

void FilterBank::slice_tile(size_t t, int lattice, Planes out) const {
  const Tile& tile = lattices_[lattice]->tiling.tiles()[t];
  const std::vector<Tap> taps = {{lattice, std::vector<float>(columns_, 1.0f)}};
  for (int c = 0; c < columns_; ++c) std::fill_n(out[c], tile.padded_size, 0.0f);
  for (int p = 0; p < tile.padded_size; p += kChunk)
    slice(tile.offset + p, taps, out.from_point(p));
}

void FilterBank::differentiate_slice(size_t point, ConstPlanes values, Planes out) const {
  const Lattice& lattice = *lattices_[0];
  const Corners simplex(lattice, point);

  for (const Pack& pack : packs_) {
    for (int p = 0; p < kChunk; ++p) {
      const float factor = lattice.factor(slice_side_, point + p) * lattice.blur_correction;
      for (int m = 0; m < lattice.corners; ++m) {
        const float* row = pack.rows[0].data() +
                           (simplex.base_row + simplex.rows[p * lattice.corners + m]) * pack.width;
        float sum = 0;
        for (int c = 0; c < pack.columns; ++c) sum += row[c] * values[pack.first + c][p];
        out[m][p] += sum * factor;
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
