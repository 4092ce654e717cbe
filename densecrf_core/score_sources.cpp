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
      if (held[slot] != source) widen(held[slot] = source, tile, widened[slot]);
      return widened[slot] + (run.x - tile.box.begin[2]);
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
  void widen(const float* source, const Tile& tile, float* __restrict out) const {
    const int* lower = &x_.lower[tile.box.begin[2]];
    const int* upper = &x_.upper[tile.box.begin[2]];
    const float* weight = &x_.upper_weight[tile.box.begin[2]];
    const int count = tile.box.end[2] - tile.box.begin[2];
    int i = 0;
#ifdef __AVX2__
    for (const int last_first = shape_[2] - 8; x_.is_dense && i + 8 <= count; i += 8) {
      const int first = std::min(lower[i], last_first);
      const auto pick = [&, samples = _mm256_loadu_ps(source + first)](const int* places) {
        const __m256i at = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(places + i));
        return _mm256_permutevar8x32_ps(samples, _mm256_sub_epi32(at, _mm256_set1_epi32(first)));
      };
      const __m256 share = _mm256_loadu_ps(weight + i);
      const __m256 rest = _mm256_sub_ps(_mm256_set1_ps(1), share);
      _mm256_storeu_ps(out + i, _mm256_add_ps(_mm256_mul_ps(rest, pick(lower)),
                                              _mm256_mul_ps(share, pick(upper))));
    }
#endif
    for (; i < count; ++i) {
      out[i] = (1 - weight[i]) * source[lower[i]] + weight[i] * source[upper[i]];
    }
  }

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
