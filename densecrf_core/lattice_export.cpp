#include "lattice.hpp"

namespace dcrf {
namespace {

// Each row's vertex, with the owners numbered in order.
std::vector<std::int32_t> number_vertices(const Lattice& lattice) {
  std::vector<std::int32_t> numbers(lattice.rows(), 0);
  for (const Ghost& ghost : lattice.ghosts.items) numbers[ghost.row] = -1;
  std::int32_t count = 0;
  for (std::int32_t& number : numbers) {
    if (number == 0) number = count++;
  }
  for (const Ghost& ghost : lattice.ghosts.items) numbers[ghost.row] = numbers[ghost.owner];
  return numbers;
}

}  // namespace

void export_lattice(const Lattice& lattice, std::int32_t* vertices, Planes splat_weights,
                    Planes slice_weights, std::int32_t* neighbours) {
  const std::vector<std::int32_t> numbers = number_vertices(lattice);
  for (const Tile& tile : lattice.tiling.tiles()) {
    tile.for_each_point([&](size_t point, size_t to) {
      const float* before = lattice.scale_on(Normalization::kBefore, point);
      const float* after = lattice.scale_on(Normalization::kAfter, point);
      const size_t chunk = point / kChunk;
      for (int m = 0; m < lattice.corners; ++m) {
        const size_t from = point * lattice.corners + m;
        vertices[m * lattice.tiling.array_size() + to] =
            numbers[lattice.base_rows[chunk] + lattice.corner_rows[from]];
        splat_weights[m][to] = lattice.weights[from] * (before ? *before : 1);
        slice_weights[m][to] =
            lattice.weights[from] * (after ? *after : 1) * lattice.blur_correction;
      }
    });
  }

  const size_t count = lattice.vertices();
  std::fill_n(neighbours, 2 * count * lattice.corners, static_cast<std::int32_t>(count));
  for (const Lines& lines : lattice.lines) {
    std::int32_t previous = 0;
    for (std::uint32_t item : lines.items) {
      const std::int32_t vertex = numbers[item & ~kLinked];
      if (item & kLinked) {
        neighbours[vertex] = previous;
        neighbours[count + previous] = vertex;
      }
      previous = vertex;
    }
    neighbours += 2 * count;
  }
}

}  // namespace dcrf
