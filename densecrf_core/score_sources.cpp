#include "score_sources.hpp"

#include "sampling.hpp"

namespace dcrf {
namespace {

class FullArray : public ScoreSource {
 public:
  FullArray(ConstPlanes values, ScoreKind kind) : values_(values), kind_(kind) {}

  void read(const Tile& tile, int label, float* plane) const override {
    tile.gather(values_[label], plane);
    convert_to_logits(kind_, plane, tile.padded_size);
  }

 private:
  ConstPlanes values_;
  ScoreKind kind_;
};

class ResampledArray : public ScoreSource {
 public:
  ResampledArray(const float* values, Shape shape, ScoreKind kind, const SamplePositions& positions)
      : values_(values),
        shape_(shape),
        kind_(kind),
        z_(positions[0], shape[0]),
        y_(positions[1], shape[1]),
        x_(positions[2], shape[2]) {}

  DCRF_FLATTEN void read(const Tile& tile, int label, float* plane) const override {
    // Only the step along x needs a gather. Many runs share a source row, so widened rows are
    // kept; the four around a run differ in the parity of z or y.
    float widened[4][kTilePoints], far_slice[kTilePoints];
    const float* held[4] = {};
    const auto row = [&](int z, int y, const Run& run) {
      const float* source =
          values_ + ((size_t{1} * label * shape_[0] + z) * shape_[1] + y) * shape_[2];
      const int slot = z % 2 * 2 + y % 2;
      const int left = tile.box.begin[2];
      if (held[slot] != source)
        x_.widen(held[slot] = source, left, tile.box.end[2] - left, widened[slot]);
      return widened[slot] + (run.x - left);
    };
    const auto read_slice = [&](int z, const Run& run, float* out) {
      blend(row(z, y_.lower[run.y], run), row(z, y_.upper[run.y], run), y_.upper_weight[run.y],
            run.length, out);
    };
    float* out = plane;
    for (const Run& run : tile.runs) {
      read_slice(z_.lower[run.z], run, out);
      if (z_.upper[run.z] != z_.lower[run.z]) {
        read_slice(z_.upper[run.z], run, far_slice);
        blend(out, far_slice, z_.upper_weight[run.z], run.length, out);
      }
      out += run.length;
    }
    tile.pad(plane);
    convert_to_logits(kind_, plane, tile.padded_size);
  }

 private:
  const float* values_;
  Shape shape_;
  ScoreKind kind_;
  AxisSamples z_, y_, x_;
};

}  // namespace

std::vector<int> ScoreSource::distinct_labels(const Tile&, int labels) const {
  return first_numbers(labels);
}

std::unique_ptr<ScoreSource> array_source(const float* values, Shape shape, ScoreKind kind,
                                          const SamplePositions& positions) {
  if (!positions[2].empty())
    return std::make_unique<ResampledArray>(values, shape, kind, positions);
  return std::make_unique<FullArray>(
      ConstPlanes{values, size_t{1} * shape[0] * shape[1] * shape[2]}, kind);
}

}  // namespace dcrf
