#include "filter_bank.hpp"

#include <utility>

#include "blur.hpp"

namespace dcrf {

constexpr int kColumnsAtOnce = 2 * kPackWidth;

FilterBank::FilterBank(std::vector<const Lattice*> lattices, int columns, Direction direction)
    : lattices_(std::move(lattices)), columns_(columns), direction_(direction) {
  for (const Lattice* lattice : lattices_) {
    storage_.emplace_back(lattice->rows() * width_for(columns));
    spares_.emplace_back(lattice->patches.empty()
                             ? lattice->vertices * width_for(std::min(columns, kColumnsAtOnce))
                             : storage_.back().size());
  }
  require_memory(bytes());
}

size_t FilterBank::bytes() const {
  size_t floats = 0;
  for (size_t i = 0; i < lattices_.size(); ++i) floats += storage_[i].size() + spares_[i].size();
  return floats * sizeof(float);
}

Rows FilterBank::rows_in(const Buffer<float>& storage, size_t i, size_t t) const {
  const Lattice& lattice = *lattices_[i];
  return {&storage[lattice.tile_rows[t] * width_for(columns_)], lattice.rows_of(t), columns_};
}

Rows FilterBank::rows(size_t lattice, size_t t) const {
  return rows_in(storage_[lattice], lattice, t);
}

void FilterBank::splat(size_t t, ConstPlanes values) {
  if (lattices_.empty()) return;
  std::vector<Tap> taps;
  for (size_t i = 0; i < lattices_.size(); ++i) {
    taps.push_back({lattices_[i], rows(i, t)});
    taps.back().rows.clear();
  }
  const Tile& tile = lattices_[0]->tiling.tiles()[t];
  for (int p = 0; p < tile.size; p += kChunk) {
    dcrf::splat(tile, Batch::chunk(p), values.from_point(p), taps, direction_);
  }
}

void FilterBank::blur(Team& team) {
  const std::vector<int> numbers = first_numbers(kColumnsAtOnce);
  const int* same = numbers.data();
  std::vector<Buffer<float>> scratch(team.size());
  for (size_t i = 0; i < lattices_.size(); ++i) {
    const Lattice& lattice = *lattices_[i];
    const size_t tiles = lattice.tiling.tiles().size();
    for (int first = 0; first < columns_; first += kColumnsAtOnce) {
      const SplatOf pack_of = [&](size_t t) {
        return LabelledRows{rows(i, t).pack(first, kColumnsAtOnce), same};
      };
      if (lattice.patches.empty()) {
        const VertexRows vertices{spares_[i].data(), lattice.vertices,
                                  std::min(kColumnsAtOnce, width_for(columns_) - first)};
        blur_vertices(lattice, pack_of, same, vertices, direction_, team);
        team.run(tiles,
                 [&](size_t t, int) { read_vertices(lattice, t, vertices, same, pack_of(t)); });
      } else {
        team.run(tiles, [&](size_t t, int worker) {
          blur_patch(lattice, t, pack_of, same,
                     rows_in(spares_[i], i, t).pack(first, kColumnsAtOnce), direction_,
                     scratch[worker]);
        });
      }
    }
    if (!lattice.patches.empty()) std::swap(storage_[i], spares_[i]);
  }
}

void FilterBank::slice_tile(size_t t, size_t lattice, Planes out) const {
  const Tile& tile = lattices_[lattice]->tiling.tiles()[t];
  const std::vector<Tap> taps = {{lattices_[lattice], rows(lattice, t)}};
  for (int c = 0; c < columns_; ++c) std::fill_n(out[c], tile.padded_size, 0.0f);
  for (int p = 0; p < tile.padded_size; p += kChunk) {
    slice(tile, Batch::chunk(p), taps, out.from_point(p), direction_);
  }
}

void FilterBank::differentiate_slice(size_t t, int first, ConstPlanes values, Planes out) const {
  const Lattice& lattice = *lattices_[0];
  const size_t point = lattice.tiling.tiles()[t].offset + first;
  const auto side = slice_side(direction_);
  for (int column = 0; column < columns_; column += kPackWidth) {
    const Rows pack = rows(0, t).pack(column);
    for (int p = 0; p < kChunk; ++p) {
      const float factor = lattice.factor(side, point + p) * lattice.blur_correction;
      for (int m = 0; m < lattice.corners; ++m) {
        const float* row = pack.data + lattice.row_of(point + p, m) * pack.width();
        float sum = 0;
        for (int c = 0; c < std::min(kPackWidth, columns_ - column); ++c)
          sum += row[c] * values[column + c][p];
        out[m][p] += sum * factor;
      }
    }
  }
}

void filter(const Lattice& lattice, ConstPlanes values, int rows, Direction direction, Planes out,
            Runtime runtime) {
  const std::vector<Tile>& tiles = lattice.tiling.tiles();
  Team team(runtime, lattice.tiling.padded_size());
  const WorkerPlanes scratch(team.size(), kColumnsAtOnce, lattice.tiling.largest_tile());
  for (int first = 0; first < rows; first += kColumnsAtOnce) {
    const int count = std::min(kColumnsAtOnce, rows - first);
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
