#include "lattice.hpp"

namespace dcrf {
namespace {

// Each row's vertex, with `vertices` for a missing one. A vertex is numbered where it is first
// touched.
std::vector<std::int32_t> number_patches(const Lattice& lattice) {
  const auto missing = static_cast<std::int32_t>(lattice.vertices);
  std::vector<std::int32_t> numbers(lattice.rows(), missing);
  const auto take_from_neighbours = [&](size_t t, size_t tiles) {
    const Patch& patch = lattice.patches[t];
    for (const Patch::Neighbour& neighbour : patch.neighbours) {
      if (neighbour.tile >= tiles) break;
      for (size_t i = 0; i < neighbour.links; ++i) {
        const Patch::Link link = patch.links[neighbour.first_link + i];
        numbers[lattice.tile_rows[t] + link.to] =
            numbers[lattice.tile_rows[neighbour.tile] + link.from];
      }
    }
  };
  std::int32_t count = 0;
  for (size_t t = 0; t < lattice.patches.size(); ++t) {
    take_from_neighbours(t, t);
    for (size_t row = 0; row < lattice.rows_of(t); ++row) {
      std::int32_t& number = numbers[lattice.tile_rows[t] + row];
      if (lattice.patches[t].touched[row] && number == missing) number = count++;
    }
  }
  for (size_t t = 0; t < lattice.patches.size(); ++t)
    take_from_neighbours(t, lattice.patches.size());
  return numbers;
}

// Sets each vertex's previous and next one along an axis, where it has them.
void export_neighbours(const Lattice& lattice, const std::vector<std::int32_t>& numbers, int axis,
                       std::int32_t* previous, std::int32_t* next) {
  for (size_t t = 0; t < lattice.patches.size(); ++t) {
    const Patch& patch = lattice.patches[t];
    for (size_t row = 0; row < lattice.rows_of(t); ++row) {
      if (!patch.touched[row]) continue;
      const std::int32_t* number = &numbers[lattice.tile_rows[t] + row];
      previous[*number] = number[-patch.steps[axis]];
      next[*number] = number[patch.steps[axis]];
    }
  }
  if (lattice.lines.empty()) return;
  std::int32_t last = 0;
  for (std::uint32_t item : lattice.lines[axis].items) {
    const auto vertex = static_cast<std::int32_t>(item & ~kLinked);
    if (item & kLinked) {
      previous[vertex] = last;
      next[last] = vertex;
    }
    last = vertex;
  }
}

}  // namespace

void export_lattice(const Lattice& lattice, std::int32_t* vertices, Planes splat_weights,
                    Planes slice_weights, std::int32_t* neighbours) {
  const std::vector<std::int32_t> numbers =
      lattice.patches.empty()
          ? std::vector<std::int32_t>(lattice.row_vertices.begin(), lattice.row_vertices.end())
          : number_patches(lattice);
  const std::vector<Tile>& tiles = lattice.tiling.tiles();
  for (size_t t = 0; t < tiles.size(); ++t) {
    tiles[t].for_each_point([&](size_t point, size_t to) {
      const float* before = lattice.scale_on(Normalization::kBefore, point);
      const float* after = lattice.scale_on(Normalization::kAfter, point);
      for (int m = 0; m < lattice.corners; ++m) {
        const size_t from = lattice.first_corner(point) + m * kGroup;
        vertices[m * lattice.tiling.array_size() + to] =
            numbers[lattice.tile_rows[t] + lattice.row_of(point, m)];
        splat_weights[m][to] = lattice.weights[from] * (before ? *before : 1);
        slice_weights[m][to] =
            lattice.weights[from] * (after ? *after : 1) * lattice.blur_correction;
      }
    });
  }

  const size_t count = lattice.vertices;
  std::fill_n(neighbours, 2 * count * lattice.corners, static_cast<std::int32_t>(count));
  for (int axis = 0; axis < lattice.corners; ++axis, neighbours += 2 * count) {
    export_neighbours(lattice, numbers, axis, neighbours, neighbours + count);
  }
}

}  // namespace dcrf
