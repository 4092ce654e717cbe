#include "label_source.hpp"

#include <cmath>
#include <functional>

namespace dcrf {
namespace {

// The places along one axis that are within `slack` of `place`.
struct Span {
  Span(int place, int slack, int size)
      : begin(std::max(place - slack, 0)), end(std::min(place + slack + 1, size)) {}
  int size() const { return end - begin; }

  int begin, end;
};

class HardLabels : public ScoreSource {
 public:
  HardLabels(const std::int32_t* labels, Shape shape, int count, double confidence, Shape slack,
             float gain)
      : labels_(labels),
        shape_(shape),
        slack_(slack),
        count_(count),
        gain_(gain),
        given_(static_cast<float>(std::log(confidence))),
        other_(static_cast<float>(std::log((1 - confidence) / std::max(count - 1, 1)))) {}

  void read(const Tile& tile, int label, float* plane) const override {
    const float given = given_, other = other_, gain = gain_;
    if (slack_ == Shape{}) {
      std::fill_n(plane, tile.size, other);
    } else {
      write_shares(tile, label, plane);
      // A half marks an outline. Around a thin object the shares stay far from it, so it survives.
      for (int i = 0, size = tile.size; i < size; ++i) {
        plane[i] = other + 4 * gain * plane[i] * (1 - plane[i]);
      }
    }
    const std::uint32_t count = count_;
    float* __restrict out = plane;
    for (const Run& run : tile.runs) {
      const std::int32_t* labels = labels_ + run.start;
      for (int i = 0, length = run.length; i < length; ++i) {
        const float rival = out[i], known = labels[i] == label ? given : rival;
        // Zero, not log(1 / L): the faint messages that reach such points must not round away.
        out[i] = static_cast<std::uint32_t>(labels[i]) < count ? known : 0.0f;
      }
      out += run.length;
    }
    tile.pad(plane);
  }

  std::vector<int> distinct_labels(const Tile& tile, int) const override {
    const Box box = with_slack(tile.box);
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
  Span around(int axis, int place) const { return {place, slack_[axis], shape_[axis]}; }
  Box with_slack(Box box) const {
    for (int axis : {0, 1, 2}) {
      box.begin[axis] = around(axis, box.begin[axis]).begin;
      box.end[axis] = around(axis, box.end[axis] - 1).end;
    }
    return box;
  }

  // For each point, the share of the points within the slack that have `label`.
  void write_shares(const Tile& tile, int label, float* plane) const {
    const Box box = with_slack(tile.box);
    const int height = box.end[1] - box.begin[1], width = box.end[2] - box.begin[2];
    // `stacks` counts along z, and `above` sums its rows. `columns` has zeros beyond the array.
    const int left = tile.box.begin[2] - slack_[2], length = tile.box.end[2] - tile.box.begin[2];
    std::vector<std::int32_t> stacks(size_t{1} * height * width), above(stacks.size() + width);
    std::vector<float> columns(length + 2 * slack_[2]), per_column(length);
    for (int i = 0; i < length; ++i) per_column[i] = 1.0f / around(2, tile.box.begin[2] + i).size();

    const auto count_slice = [&](int z, int sign) {
      for (int y = 0; y < height; ++y) {
        const std::int32_t* labels = row(z, box.begin[1] + y) + box.begin[2];
        std::int32_t* __restrict counts = &stacks[size_t{1} * y * width];
        for (int x = 0; x < width; ++x) counts[x] += labels[x] == label ? sign : 0;
      }
    };
    int first = box.begin[0], last = first, summed_for = -1;
    for (const Run& run : tile.runs) {
      const Span slices = around(0, run.z), rows = around(1, run.y);
      if (run.z != summed_for) {
        while (last < slices.end) count_slice(last++, 1);
        while (first < slices.begin) count_slice(first++, -1);
        for (size_t start = 0; start < stacks.size(); start += width) {
          std::transform(&stacks[start], &stacks[start] + width, &above[start],
                         &above[start + width], std::plus());
        }
        summed_for = run.z;
      }
      const std::int32_t* top = &above[size_t{1} * (rows.begin - box.begin[1]) * width];
      const std::int32_t* bottom = top + size_t{1} * rows.size() * width;
      std::transform(bottom, bottom + width, top, &columns[box.begin[2] - left], std::minus());

      const int skipped = run.x - tile.box.begin[2], count = run.length;
      float* __restrict out = plane;
      std::fill_n(out, count, 0.0f);
      for (int shift = 0; shift <= 2 * slack_[2]; ++shift) {
        const float* counts = &columns[skipped + shift];
        for (int i = 0; i < count; ++i) out[i] += counts[i];
      }
      const float per_row = 1.0f / (slices.size() * rows.size());
      for (int i = 0; i < count; ++i) out[i] *= per_row * per_column[skipped + i];
      plane += count;
    }
  }

  const std::int32_t* labels_;
  Shape shape_, slack_;
  int count_;
  float gain_, given_, other_;
};

}  // namespace

std::unique_ptr<ScoreSource> label_source(const std::int32_t* labels, Shape shape, int count,
                                          double confidence, Shape slack, float gain) {
  return std::make_unique<HardLabels>(labels, shape, count, confidence, slack, gain);
}

}  // namespace dcrf
