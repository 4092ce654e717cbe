// The open cells as packets along their rows, and planes with room for their neighbours. A plane
// holds zeros wherever no packet wrote, so a neighbour is read with no look at where it lies.
#pragma once

#include "prediction.hpp"

namespace dcrf {

class Band {
 public:
  struct Strip {
    size_t cell, place;  // Of its first lane, among the cells and in a plane.
    int count;           // The lanes up to the end of its row.
  };

  // Neighbours lie up to `reach` away.
  Band(Shape shape, const std::uint8_t* open, Shape reach) {
    Box box{shape, {}};
    std::vector<Shape> corners;
    corners.reserve(kUsualStrips), strips_.reserve(kUsualStrips);
    for (int z = 0; z < shape[0]; ++z) {
      for (int y = 0; y < shape[1]; ++y) {
        const size_t start = (size_t{1} * z * shape[1] + y) * shape[2];
        cover_ones(open + start, shape[2], simd::kLanes, [&](int x) {
          const int count = std::min(simd::kLanes, shape[2] - x);
          corners.push_back({z, y, x});
          box.include({{z, y, x}, {z + 1, y + 1, x + simd::kLanes}});  // Strips are stored whole.
          strips_.push_back({start + x, 0, count});
        });
      }
    }
    if (strips_.empty()) return;
    // One margin lies before each row, slice and plane, and serves the one before it too.
    const auto side = [&](int a) { return size_t{1} * reach[a] + box.end[a] - box.begin[a]; };
    strides_ = {side(1) * side(2), side(2), 1};
    margin_ = step(reach), plane_ = side(0) * strides_[0];
    for (size_t i = 0; i < corners.size(); ++i)
      strips_[i].place = margin_ + step(corners[i]) - step(box.begin);
  }

  size_t size() const { return strips_.size(); }
  const Strip& operator[](size_t i) const { return strips_[i]; }
  std::ptrdiff_t step(Shape offset) const {
    std::ptrdiff_t sum = 0;
    for (int a : {0, 1, 2}) sum += offset[a] * static_cast<std::ptrdiff_t>(strides_[a]);
    return sum;
  }

  // Room for planes, of which each task must `clear` its share.
  Planes planes(Buffer<float>& storage, size_t count) const {
    storage = Buffer<float>(count * plane_ + margin_);
    std::fill_n(storage.data() + count * plane_, margin_, 0.0f);
    return {storage.data(), plane_};
  }
  void clear(Planes planes, size_t count, size_t first, size_t end) const {
    const size_t from = first ? strips_[first].place : 0;
    const size_t to = end < size() ? strips_[end].place : plane_;
    for (size_t i = 0; i < count; ++i) std::fill(planes[i] + from, planes[i] + to, 0.0f);
  }

  size_t tasks() const { return (size() + kStripsInTask - 1) / kStripsInTask; }
  // Calls job(first strip, end, task, worker) for each task.
  template <class Job>
  void share_out(Team& team, const Job& job) const {
    team.run(tasks(), [&](size_t task, int worker) {
      job(task * kStripsInTask, std::min(size(), (task + 1) * kStripsInTask), task, worker);
    });
  }

 private:
  static constexpr size_t kStripsInTask = 256 / simd::kLanes, kUsualStrips = 2048;

  std::vector<Strip> strips_;
  std::array<size_t, 3> strides_ = {};
  size_t margin_ = 0, plane_ = 0;
};

}  // namespace dcrf
