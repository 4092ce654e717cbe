#include "filter_bank.hpp"

#include <utility>

#include "blur.hpp"

namespace dcrf {

FilterBank::FilterBank(std::vector<const Lattice*> lattices, int columns, Team& team,
                       Direction direction)
    : lattices_(std::move(lattices)),
      columns_(columns),
      team_(team),
      direction_(direction),
      same_(first_numbers(columns)),
      scratch_(team.size()) {
  for (const Lattice* lattice : lattices_) {
    splatted_.emplace_back(lattice->rows() * width_for(columns));
    finished_.emplace_back((lattice->patches.empty() ? lattice->vertices : lattice->rows()) *
                           width_for(columns));
  }
  for (std::vector<Buffer<float>>& own : scratch_) own.resize(lattices_.size() + 1);
  require_memory(bytes());
}

size_t FilterBank::bytes() const {
  size_t floats = 0;
  for (size_t i = 0; i < lattices_.size(); ++i) floats += splatted_[i].size() + finished_[i].size();
  return floats * sizeof(float);
}

Rows FilterBank::rows_in(const Buffer<float>& storage, size_t i, size_t t) const {
  return tile_rows(*lattices_[i], t, storage.data(), columns_);
}

VertexRows FilterBank::vertices(size_t i) const {
  return {finished_[i].data(), lattices_[i]->vertices, columns_};
}

void FilterBank::splat(size_t t, ConstPlanes values) {
  if (lattices_.empty()) return;
  std::vector<Tap> taps;
  for (size_t i = 0; i < lattices_.size(); ++i) {
    taps.push_back({lattices_[i], rows_in(splatted_[i], i, t)});
    taps.back().rows.clear();
  }
  const Tile& tile = lattices_[0]->tiling.tiles()[t];
  for (int p = 0; p < tile.size; p += kChunk) {
    dcrf::splat(tile, Batch::chunk(p), values.from_point(p), taps, direction_);
  }
}

void FilterBank::blur() {
  for (size_t i = 0; i < lattices_.size(); ++i) {
    if (!lattices_[i]->patches.empty()) {
      std::swap(splatted_[i], finished_[i]);  // Each is blurred when it is read.
      continue;
    }
    sum_tiles(*lattices_[i], splatted_[i].data(), vertices(i), team_);
    blur_sums(*lattices_[i], vertices(i), direction_, team_);
  }
}

Tap FilterBank::read(size_t t, size_t i, int worker) {
  const Lattice& lattice = *lattices_[i];
  const Rows rows = rows_in_scratch(scratch_[worker][i], lattice.rows_of(t), columns_);
  if (lattice.patches.empty()) {
    read_vertices(lattice, t, vertices(i), rows);
  } else {
    const SplatOf splat_of = [&](size_t tile) {
      return LabelledRows{rows_in(finished_[i], i, tile), same_.data()};
    };
    blur_patch(lattice, t, splat_of, same_.data(), rows, direction_, scratch_[worker].back());
  }
  return {&lattice, rows};
}

void FilterBank::slice(const Tile& tile, const Tap& tap, Planes out) const {
  const std::vector<Tap> taps = {tap};
  for (int p = 0; p < tile.padded_size; p += kChunk) {
    dcrf::slice(tile, Batch::chunk(p), taps, out.from_point(p), direction_, false);
  }
}

void FilterBank::differentiate_slice(const Tile& tile, const Tap& tap, int first,
                                     ConstPlanes values, Planes out) const {
  const Lattice& lattice = *tap.lattice;
  const size_t point = tile.offset + first;
  const auto side = slice_side(direction_);
  for (int column = 0; column < columns_; column += kPackWidth) {
    const Rows pack = tap.rows.pack(column);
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
  constexpr int kColumnsAtOnce = 2 * kPackWidth;
  const WorkerPlanes scratch(team.size(), kColumnsAtOnce, lattice.tiling.largest_tile());
  for (int first = 0; first < rows; first += kColumnsAtOnce) {
    const int count = std::min(kColumnsAtOnce, rows - first);
    FilterBank bank({&lattice}, count, team, direction);
    team.run(tiles.size(), [&](size_t t, int worker) {
      tiles[t].gather(values.from_row(first), count, scratch[worker]);
      bank.splat(t, scratch[worker]);
    });
    bank.blur();
    team.run(tiles.size(), [&](size_t t, int worker) {
      bank.slice(tiles[t], bank.read(t, 0, worker), scratch[worker]);
      tiles[t].scatter(scratch[worker], count, out.from_row(first));
    });
  }
}

}  // namespace dcrf
