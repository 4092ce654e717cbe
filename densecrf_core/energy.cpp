#include "energy.hpp"

#include <cmath>

#include "blur.hpp"
#include "simd.hpp"
#include "splat_slice.hpp"

namespace dcrf {
namespace {

constexpr int kEnergyColumns = 2 * kPackWidth;

// Short sums in float32 are added up in float64.
double dot(VertexRows left, VertexRows right) {
  constexpr size_t kShort = 1024;
  double sum = 0;
  for (size_t i = 0; i < left.floats(); i += kShort) {
    const size_t count = std::min(kShort, left.floats() - i);
    sum += (simd::Values(left.data + i, count) * simd::Values(right.data + i, count)).sum();
  }
  return sum;
}

// Takes up to kEnergyColumns arrays at a time through the lattice.
class Energy {
 public:
  Energy(const Lattice& lattice, int columns, const float* mask, Team& team)
      : lattice_(lattice),
        tiles_(lattice.tiling.tiles()),
        mask_(mask),
        team_(team),
        planes_(team.size(), columns, lattice.tiling.largest_tile()),
        rows_(lattice.rows() * width_for(columns)),
        splatted_(lattice.vertices * width_for(columns)),
        blurred_(splatted_.size()) {}

  double add(ConstPlanes values, int columns, Planes gradient) {
    const VertexRows splatted{splatted_.data(), lattice_.vertices, columns};
    const VertexRows blurred{blurred_.data(), lattice_.vertices, columns};
    team_.run(tiles_.size(), [&](size_t t, int worker) { splat_tile(t, values, columns, worker); });
    sum_tiles(lattice_, rows_.data(), splatted, team_);
    std::copy_n(splatted.data, splatted.floats(), blurred.data);
    blur_sums(lattice_, blurred, Direction::kForward, team_);
    const double sum = lattice_.blur_correction * dot(splatted, blurred);
    if (!gradient) return sum;
    blur_sums(lattice_, splatted, Direction::kTransposed, team_);
    simd::Values(blurred.data, blurred.floats()) += simd::Values(splatted.data, splatted.floats());
    team_.run(tiles_.size(),
              [&](size_t t, int worker) { slice_tile(t, blurred, gradient, worker); });
    return sum;
  }

 private:
  // Copies a run's values between the two orders, times the mask.
  void move_run(const Run& run, const float* __restrict from, float* __restrict to) const {
    if (!mask_) return copy_run(from, run.length, to);
    const float* mask = mask_ + run.start;
    for (int i = 0, length = run.length; i < length; ++i) to[i] = from[i] * mask[i];
  }

  void splat_tile(size_t t, ConstPlanes values, int columns, int worker) const {
    const Tile& tile = tiles_[t];
    const Planes planes = planes_[worker];
    const std::vector<Tap> taps = {{&lattice_, tile_rows(lattice_, t, rows_.data(), columns)}};
    taps[0].rows.clear();
    for (int c = 0; c < columns; ++c) {
      float* to = planes[c];
      for (const Run& run : tile.runs) move_run(run, values[c] + run.start, to), to += run.length;
      tile.pad(planes[c]);
    }
    for (int p = 0; p < tile.size; p += kChunk)
      splat(tile, Batch::chunk(p), planes.from_point(p), taps);
  }

  void slice_tile(size_t t, VertexRows vertices, Planes out, int worker) const {
    const Tile& tile = tiles_[t];
    const Planes planes = planes_[worker];
    const std::vector<Tap> taps = {
        {&lattice_, tile_rows(lattice_, t, rows_.data(), vertices.columns)}};
    read_vertices(lattice_, t, vertices, taps[0].rows);
    for (int p = 0; p < tile.padded_size; p += kChunk) {
      slice(tile, Batch::chunk(p), taps, planes.from_point(p), Direction::kForward, false);
    }
    for (int c = 0; c < vertices.columns; ++c) {
      const float* from = planes[c];
      for (const Run& run : tile.runs) move_run(run, from, out[c] + run.start), from += run.length;
    }
  }

  const Lattice& lattice_;
  const std::vector<Tile>& tiles_;
  const float* mask_;
  Team& team_;
  WorkerPlanes planes_;
  Buffer<float> rows_, splatted_, blurred_;
};

// `gradient` may be null, or `values` themselves.
double energy_on(const Lattice& lattice, ConstPlanes values, int rows, const float* mask,
                 Planes gradient, Runtime runtime) {
  Team team(runtime, lattice.tiling.padded_size());
  Energy energy(lattice, std::min(rows, kEnergyColumns), mask, team);
  double sum = 0;
  for (int first = 0; first < rows; first += kEnergyColumns) {
    sum += energy.add(values.from_row(first), std::min(kEnergyColumns, rows - first),
                      gradient ? gradient.from_row(first) : gradient);
  }
  return sum;
}

double energy_of_image(const Tiling& tiling, const EnergyRequest& request, size_t image,
                       Runtime runtime) {
  const size_t given = request.pick->inputs(), points = request.pick->outputs();
  const auto read = [&](const Resampling* way, const float* batch, int rows, float* to) {
    way->apply({batch + image * rows * given, given}, rows, 1, false, {to, points}, runtime);
  };
  const Buffer<float> channels(request.channels * points), mask(request.masks ? points : 0);
  read(request.pick, request.images, request.channels, channels.data());
  Features features;
  features.axes = static_cast<int>(request.widths.size()) - request.channels;
  features.widths = request.widths;
  features.channels = channels.data();
  features.channel_stride = static_cast<std::ptrdiff_t>(points), features.point_stride = 1;
  const Lattice lattice(tiling, std::move(features), Normalization::kNone, runtime);

  const size_t size = request.labels * points;
  const Buffer<float> spare(request.gradients ? 0 : size);
  const Planes values{request.gradients ? request.gradients + image * size : spare.data(), points};
  if (request.masks) read(request.pick, request.masks, 1, mask.data());
  read(request.shrink, request.values, request.labels, values.data);
  return energy_on(lattice, values, request.labels, request.masks ? mask.data() : nullptr,
                   request.gradients ? values : Planes(), runtime);
}

}  // namespace

void find_energies(const Tiling& tiling, const EnergyRequest& request, Runtime runtime) {
  const int workers = std::min(runtime.threads, request.count);
  Team team({workers, runtime.interrupted}, request.count * tiling.padded_size());
  team.run(request.count, [&](size_t image, int worker) {
    const Runtime own{runtime.threads / team.size(), worker == 0 ? runtime.interrupted : nullptr};
    try {
      request.sums[image] = energy_of_image(tiling, request, image, own);
    } catch (const BadFeature&) {
      request.sums[image] = NAN;
    }
  });
}

}  // namespace dcrf
