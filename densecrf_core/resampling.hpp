// Linear interpolation of whole arrays at given places, and its transpose, which carries a gradient
// back. Rows are blended as vectors, and only the step along a row takes single numbers.
#pragma once

#include "score_sources.hpp"
#include "team.hpp"

namespace dcrf {

// A sparse matrix along one axis.
struct AxisMap {
  struct Source {
    int index;
    float weight;
  };
  // The forms whose step along a row vectorises. Halving is the mean of each pair.
  enum class Form { kAny, kSame, kHalving, kDoubling, kEveryOther };

  AxisMap() = default;
  AxisMap(int size, const std::vector<double>& places);
  AxisMap transposed() const;

  int outputs() const { return static_cast<int>(starts.size()) - 1; }
  const Source* first_of(size_t output) const { return sources.data() + starts[output]; }

  int inputs = 0;
  Form form = Form::kAny;
  std::vector<size_t> starts;  // Output i sums sources[starts[i] .. starts[i + 1]).
  std::vector<Source> sources;
};

class Resampling {
 public:
  // Reads arrays of `shape` at fractional indices along each axis, or does the transpose of that.
  Resampling(Shape shape, const SamplePositions& places, bool transposed);

  size_t inputs() const { return size_t{1} * down_.inputs * along_.inputs; }
  size_t outputs() const { return size_t{1} * down_.outputs() * along_.outputs(); }

  // Sets `rows` arrays of `out` to `factor` times the result for `values`, or `adds` that to them.
  void apply(ConstPlanes values, int rows, float factor, bool adds, Planes out,
             Runtime runtime) const;

 private:
  void apply_to_one(const float* values, float factor, bool adds, float* result,
                    Buffer<float>& scratch) const;

  AxisMap down_, along_;  // Between the rows of every slice, and within a row.
};

}  // namespace dcrf
