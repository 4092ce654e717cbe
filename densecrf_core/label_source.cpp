#include "label_source.hpp"

#include <cmath>

namespace dcrf {
namespace {

class HardLabels : public ScoreSource {
 public:
  HardLabels(const std::int32_t* labels, Shape shape, int count, double confidence)
      : labels_(labels),
        shape_(shape),
        count_(count),
        given_(static_cast<float>(std::log(confidence))),
        other_(static_cast<float>(std::log((1 - confidence) / std::max(count - 1, 1)))) {}

  void read(const Tile& tile, int label, float* plane) const override {
    const float given = given_, other = other_;
    const std::uint32_t count = count_;
    float* __restrict out = plane;
    for (const Run& run : tile.runs) {
      const std::int32_t* labels = labels_ + run.start;
      for (int i = 0, length = run.length; i < length; ++i) {
        const float known = labels[i] == label ? given : other;
        // Zero, not log(1 / L): the faint messages that reach such points must not round away.
        out[i] = static_cast<std::uint32_t>(labels[i]) < count ? known : 0.0f;
      }
      out += run.length;
    }
    tile.pad(plane);
  }

  std::vector<int> distinct_labels(const Tile& tile, int) const override {
    const Box& box = tile.box;
    std::vector<int> found;
    for (int z = box.begin[0]; z < box.end[0]; ++z) {
      for (int y = box.begin[1]; y < box.end[1]; ++y) {
        const std::int32_t* labels = row(z, y);
        for (int x = box.begin[2]; x < box.end[2]; ++x) {
          const int label = labels[x];
          if (label < 0 || label >= count_ || (!found.empty() && label == found.back())) continue;
          found.push_back(label);
        }
      }
    }
    std::sort(found.begin(), found.end());
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
  }

 private:
  const std::int32_t* row(int z, int y) const {
    return labels_ + (size_t{1} * z * shape_[1] + y) * shape_[2];
  }

  const std::int32_t* labels_;
  Shape shape_;
  int count_;
  float given_, other_;
};

}  // namespace

std::unique_ptr<ScoreSource> label_source(const std::int32_t* labels, Shape shape, int count,
                                          double confidence) {
  return std::make_unique<HardLabels>(labels, shape, count, confidence);
}

}  // namespace dcrf
