// Owned, aligned, uninitialised storage, and a view of it as rows.
#pragma once

#include <cstddef>
#include <memory>
#include <numeric>
#include <type_traits>
#include <vector>

namespace dcrf {

using std::size_t;

template <int N>
using Constant = std::integral_constant<int, N>;

struct ReleaseBlock {
  size_t pooled_bytes = 0;  // Zero for a block from the heap.
  void operator()(void* block) const;
};
using Block = std::unique_ptr<void, ReleaseBlock>;

// Throws std::bad_alloc if the system could grant this much only by overcommitting, or the
// process's control groups would not allow it.
void require_memory(size_t bytes);
// On Linux all but small blocks come from a bounded pool, which returns what lies idle for seconds.
Block allocate(size_t bytes);
void release_idle_memory();
// Whether the pool has taken more from the system since this was last asked.
bool memory_has_grown();
// Says that part of a block holds nothing of value, so that the system may take its pages.
void discard_pages(void* data, size_t bytes);

template <class T>
class Buffer {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  Buffer() = default;
  explicit Buffer(size_t size) : block_(allocate(size * sizeof(T))), size_(size) {}

  T* data() const { return static_cast<T*>(block_.get()); }
  size_t size() const { return size_; }
  T& operator[](size_t index) const { return data()[index]; }
  T* begin() const { return data(); }
  T* end() const { return data() + size_; }

 private:
  Block block_;
  size_t size_ = 0;
};

inline std::vector<int> first_numbers(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// One row of floats per label or feature, with the points along each row.
template <class T>
struct PlanesOf {
  T* data = nullptr;
  size_t stride = 0;

  T* operator[](size_t row) const { return data + row * stride; }
  PlanesOf from_point(size_t point) const { return {data + point, stride}; }
  PlanesOf from_row(size_t row) const { return {data + row * stride, stride}; }
  explicit operator bool() const { return data != nullptr; }
  operator PlanesOf<const T>() const { return {data, stride}; }
};
using Planes = PlanesOf<float>;
using ConstPlanes = PlanesOf<const float>;

// The spare cache line keeps rows of 2^n points from sharing cache sets.
inline size_t plane_stride(size_t points) { return points + 16; }

// Uninitialised planes in `storage`, which grows to hold them.
inline Planes planes_in(Buffer<float>& storage, size_t rows, size_t points) {
  const size_t size = rows * plane_stride(points);
  if (storage.size() < size) storage = Buffer<float>(size + size / 2);
  return {storage.data(), plane_stride(points)};
}

// Scratch planes for each worker of a team.
class WorkerPlanes {
 public:
  WorkerPlanes(int workers, size_t rows, size_t points)
      : rows_(rows), stride_(plane_stride(points)), values_(workers * rows_ * stride_) {}

  Planes operator[](int worker) const {
    return {values_.data() + worker * rows_ * stride_, stride_};
  }

 private:
  size_t rows_, stride_;
  Buffer<float> values_;
};

}  // namespace dcrf
