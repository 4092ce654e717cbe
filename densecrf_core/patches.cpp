// In two dimensions the vertices are the black squares of a chessboard. With (e0, e1, e2) a
// vertex's embedded coordinates, it lies in line -e2, which follows y, and file (e0 - e1) / 3,
// which follows x. If a patch is an odd number of files wide, numbering its black squares line by
// line makes each axis a fixed step.
#include "patches.hpp"

#include <cmath>
#include <optional>

#include "simd.hpp"
#include "simplex.hpp"

namespace dcrf {
namespace {

// Below these widths most of the mesh is missing, and above them the margins are most of a patch.
constexpr float kLeastWidth = 0.75f, kGreatestWidth = 24;

constexpr int kLineSteps[] = {1, 1, -2}, kFileSteps[] = {1, -1, 0};
constexpr int kLineMargin = 4, kFileMargin = 2;  // As far as the blur carries a value.

struct Squares {
  int first_line, first_file, lines, files;

  int row(int line, int file) const {
    return ((line - first_line) * files + file - first_file) / 2;
  }
  size_t rows() const { return (size_t{1} * lines * files + 1) / 2; }
};

// One worker's means to find the rows of a tile.
class PatchBuilder {
 public:
  explicit PatchBuilder(Lattice& lattice)
      : lattice_(lattice), features_(1, 2, lattice.tiling.largest_tile()), simplices_(2) {}

  Squares build(size_t t) {
    const Tile& tile = lattice_.tiling.tiles()[t];
    const Planes features = features_[0];
    lattice_.features.read(tile, features);
    const Squares squares = squares_around(tile);

    // Twice the row is linear in a vertex's coordinates.
    Patch& patch = lattice_.patches[t];
    std::uint32_t steps[3];
    for (int axis : {0, 1, 2}) {
      patch.steps[axis] = (kLineSteps[axis] * squares.files + kFileSteps[axis]) / 2;
      steps[axis] = 2 * patch.steps[axis];
    }
    const auto origin = static_cast<std::uint32_t>(
        -(std::int64_t{squares.first_line} * squares.files + squares.first_file));
    const auto last_row = static_cast<std::uint32_t>(squares.rows() - 1);
    patch.touched.resize(squares.rows());
    std::uint8_t* touched = patch.touched.data();
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      std::uint32_t keys[3 * kChunk];
      std::uint16_t rows[3 * kChunk];
      simplices_.locate(features.from_point(p));
      simplices_.write_keys(origin, steps, keys);
      for (int i = 0; i < 3 * kChunk; ++i)
        rows[i] = static_cast<std::uint16_t>(std::min(keys[i] / 2, last_row));
      for (int i = 0; i < 3 * kChunk; i += 8)
        simd::unrolled<8>([&](int n) { touched[rows[i + n]] = true; });
      lattice_.set_weights(tile.offset + p, simplices_.weights());
      lattice_.set_rows(tile.offset + p, rows, 0);
    }
    return squares;
  }

 private:
  // A point's corners are less than one file and two lines away, but for rounding.
  Squares squares_around(const Tile& tile) const {
    const Features& features = lattice_.features;
    const auto place = [&](int axis, int point) {
      const double per_width = axis == 1 ? 2 : 2 / std::sqrt(3.0);
      return (point + 0.0 + features.origin[axis]) / features.widths[2 - axis] * per_width;
    };
    const Box& box = tile.box;
    const double top = place(1, box.begin[1]), bottom = place(1, box.end[1] - 1);
    const double left = place(2, box.begin[2]), right = place(2, box.end[2] - 1);
    const double rounding = 1e-3 + 2e-6 * (std::abs(top) + std::abs(left) + kTilePoints);
    const auto span = [&](double low, double high, int corner, int margin) {
      const int first = static_cast<int>(std::ceil(low - rounding)) - corner - margin;
      const int last = static_cast<int>(std::floor(high + rounding)) + corner + margin;
      return std::pair(first, last - first + 1);
    };
    const auto [first_line, lines] = span(top, bottom, 2, kLineMargin);
    const auto [first_file, files] = span(left, right, 1, kFileMargin);
    return {first_line, first_file, lines, files | 1};
  }

  Lattice& lattice_;
  WorkerPlanes features_;
  Simplices simplices_;
};

// Links a patch to the rows that other tiles touch in it. Returns how many vertices it is the first
// tile to touch.
size_t link(Lattice& lattice, const std::vector<Squares>& squares, size_t t) {
  Patch& patch = lattice.patches[t];
  const Squares& own = squares[t];
  std::vector<std::uint8_t> exists = patch.touched, first = patch.touched;
  std::vector<Patch::Link> links(own.rows() + 1);
  for (size_t other : lattice.tiling.tiles_in(lattice.reach_of(lattice.tiling.tiles()[t].box))) {
    if (other == t) continue;
    const Squares& theirs = squares[other];
    const std::uint8_t* touched = lattice.patches[other].touched.data();
    const int top = std::max(own.first_line, theirs.first_line + kLineMargin);
    const int left = std::max(own.first_file, theirs.first_file + kFileMargin);
    const int bottom =
        std::min(own.first_line + own.lines, theirs.first_line + theirs.lines - kLineMargin);
    const int right =
        std::min(own.first_file + own.files, theirs.first_file + theirs.files - kFileMargin);
    size_t count = 0;
    for (int line = top; line < bottom; ++line) {
      for (int file = left + ((left + line) & 1); file < right; file += 2) {
        links[count] = {static_cast<std::uint16_t>(theirs.row(line, file)),
                        static_cast<std::uint16_t>(own.row(line, file))};
        count += touched[links[count].from];
      }
    }
    if (count == 0) continue;
    for (size_t i = 0; i < count; ++i) {
      exists[links[i].to] = true;
      if (other < t) first[links[i].to] = false;
    }
    patch.neighbours.push_back({other, patch.links.size(), count});
    patch.links.insert(patch.links.end(), links.begin(), links.begin() + count);
  }
  for (size_t row = 0; row < exists.size(); ++row) {
    if (!exists[row]) patch.missing.push_back(static_cast<std::uint16_t>(row));
  }
  return std::count(first.begin(), first.end(), 1);
}

}  // namespace

bool suits_patches(const Tiling& tiling, const Features& features) {
  if (features.axes != 2 || features.count() != 2 || tiling.size() == 0) return false;
  const auto [least, greatest] = std::minmax(features.widths[0], features.widths[1]);
  // With room for rounding, which can reach a few squares far from zero.
  const double lines = tiling.sides()[1] * 2 / features.widths[1] + 2 * kLineMargin + 32;
  const double files = tiling.sides()[2] * 1.16 / features.widths[0] + 2 * kFileMargin + 32;
  return least >= kLeastWidth && greatest <= kGreatestWidth && lines * files / 2 < kRowsPerBase;
}

void lay_patches(Lattice& lattice, Team& team) {
  const size_t tiles = lattice.tiling.tiles().size();
  lattice.patches.resize(tiles);
  std::vector<Squares> squares(tiles);
  std::vector<std::optional<PatchBuilder>> builders(team.size());
  team.run(tiles, [&](size_t t, int worker) {
    if (!builders[worker]) builders[worker].emplace(lattice);
    squares[t] = builders[worker]->build(t);
  });
  lattice.tile_rows = {0};
  for (const Squares& own : squares) lattice.tile_rows.push_back(lattice.rows() + own.rows());
  std::vector<size_t> vertices(tiles);
  team.run(tiles, [&](size_t t, int) { vertices[t] = link(lattice, squares, t); });
  lattice.vertices = std::accumulate(vertices.begin(), vertices.end(), size_t{0});
}

}  // namespace dcrf
