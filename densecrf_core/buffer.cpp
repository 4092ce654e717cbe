#include "buffer.hpp"

#include <cstdint>
#include <new>

#include "system_limits.hpp"

// AddressSanitizer guards only what comes from the heap.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__)
#define DCRF_HAS_POOL
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "stretches.hpp"
#endif

namespace dcrf {
namespace {

constexpr std::align_val_t kCacheLine{64};
constexpr size_t kLeastCheckedBytes = size_t{256} << 20;

#ifdef DCRF_HAS_POOL
constexpr size_t kHugePage = size_t{2} << 20, kLeastPooledBytes = 32 << 10;
// So little may stay for good, which spares small jobs the thread that gives memory back.
constexpr size_t kTrifle = 4 * kHugePage;
constexpr size_t kMostIdleBytes = size_t{512} << 20, kMostIdleShare = 16;
constexpr auto kIdleTime = std::chrono::seconds(2);

size_t rounded_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// The whole huge pages within some memory. Splitting one is slow.
std::pair<char*, size_t> pages_within(char* start, size_t bytes) {
  const size_t lead = std::min((0 - reinterpret_cast<std::uintptr_t>(start)) % kHugePage, bytes);
  return {start + lead, (bytes - lead) / kHugePage * kHugePage};
}

char* map_pages(size_t bytes) {
  // Only aligned stretches can be huge, and older kernels do not align them.
  void* room =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) throw std::bad_alloc();
  // Mappings grow downwards, so the upper end is the one that can join the last.
  const size_t tail = reinterpret_cast<std::uintptr_t>(room) % kHugePage;
  char* start = static_cast<char*>(room) + kHugePage - tail;
  munmap(room, kHugePage - tail);
  if (tail > 0) munmap(start + bytes, tail);
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

// Huge pages that one call leaves to the next. The first touch of fresh memory can cost more than
// all the work that is done in it, above all in a virtual machine.
class Pool {
 public:
  // It is never destroyed, since threads may outlive `main`.
  static Pool& get() {
    static Pool& pool = *new Pool;
    return pool;
  }

  char* take(size_t bytes) {
    const size_t mapped = rounded_up(bytes, kHugePage);
    {
      std::lock_guard lock(mutex_);
      char* start = idle_.take(bytes);
      if (!start) unmap(mapped);  // So that the pool does not add to the peak.
      unused_ = std::min(unused_, idle_.bytes());
      if (start) return start;
    }
    require_memory(bytes);
    char* start = map_pages(mapped);
    has_grown = true;
    give_back(start + bytes, mapped - bytes);
    return start;
  }

  void give_back(char* start, size_t bytes) noexcept {
    std::lock_guard lock(mutex_);
    idle_.add(start, bytes);
    if (idle_.bytes() > most_idle_) unmap(idle_.bytes() - most_idle_);
    if (is_watching_ || is_forking_ || idle_.bytes() <= kTrifle) return;
    try {
      watcher_ = std::thread(&Pool::watch, this);
      is_watching_ = true;
    } catch (const std::exception&) {
      unmap(SIZE_MAX);
    }
  }

  void empty() {
    std::lock_guard lock(mutex_);
    unmap(SIZE_MAX);
  }

  std::atomic<bool> has_grown{false};

 private:
  Pool() : most_idle_(std::min(kMostIdleBytes, memory_limit() / kMostIdleShare)) {
    const auto resume = [] {
      get().is_forking_ = false;
      get().mutex_.unlock();
    };
    pthread_atfork([] { get().pause(); }, resume, resume);
  }

  // Returns about so many idle bytes to the system, as far as they are whole pages.
  void unmap(size_t most) {
    const auto& stretches = idle_.by_place();
    for (auto next = stretches.begin(); most > 0 && next != stretches.end();) {
      auto [start, bytes] = pages_within(next->first, next->second);
      ++next;
      if (bytes > most) bytes = rounded_up(most, kHugePage);
      if (bytes == 0) continue;
      idle_.remove(start, bytes);
      munmap(start, bytes);
      most -= std::min(most, bytes);
    }
  }

  // Returns what has lain unused for a while, and ends once that is all.
  void watch() {
    std::unique_lock lock(mutex_);
    for (size_t held = 0; idle_.bytes() != held && idle_.bytes() > kTrifle;) {
      held = unused_ = idle_.bytes();
      if (wake_.wait_for(lock, kIdleTime, [this] { return is_forking_; })) break;
      if (unused_ < idle_.bytes()) held = 0;
      unmap(unused_);
    }
    is_watching_ = false;
    if (watcher_.joinable()) watcher_.detach();  // Or else a fork is waiting for it.
  }

  // A fork finds no thread, no half-made change and no idle pages, which it would have to share.
  void pause() {
    for (mutex_.lock(); is_forking_ = true, watcher_.joinable(); mutex_.lock()) {
      std::thread watcher = std::move(watcher_);
      mutex_.unlock();
      wake_.notify_all();
      watcher.join();
    }
    unmap(SIZE_MAX);
  }

  const size_t most_idle_;
  std::mutex mutex_;
  Stretches idle_;
  size_t unused_ = 0;  // The least that was idle since the watcher last looked.
  std::thread watcher_;
  std::condition_variable wake_;
  bool is_watching_ = false;
  bool is_forking_ = false;
};

// Made while the module loads, so that no fork finds it half made.
[[maybe_unused]] const Pool& early_pool = Pool::get();
#endif

}  // namespace

void release_idle_memory() {
#ifdef DCRF_HAS_POOL
  Pool::get().empty();
#endif
}

// Linux grants memory that it does not have, and kills the process that then touches it.
void require_memory(size_t bytes) {
  if (bytes < kLeastCheckedBytes || bytes <= memory_left()) return;
  release_idle_memory();
  if (bytes > memory_left()) throw std::bad_alloc();
}

Block allocate(size_t bytes) {
#ifdef DCRF_HAS_POOL
  if (bytes >= kLeastPooledBytes) {
    if (bytes > SIZE_MAX / 2) throw std::bad_alloc();
    bytes = rounded_up(bytes, static_cast<size_t>(kCacheLine));
    return Block(Pool::get().take(bytes), ReleaseBlock{bytes});
  }
#endif
  require_memory(bytes);
  return Block(::operator new(bytes, kCacheLine), ReleaseBlock{0});
}

bool memory_has_grown() {
#ifdef DCRF_HAS_POOL
  return Pool::get().has_grown.exchange(false);
#else
  return false;
#endif
}

void discard_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef DCRF_HAS_POOL
  const auto [start, whole] = pages_within(static_cast<char*>(data), bytes);
  if (whole > 0) madvise(start, whole, MADV_DONTNEED);
#endif
}

void ReleaseBlock::operator()(void* block) const {
#ifdef DCRF_HAS_POOL
  if (pooled_bytes > 0) return Pool::get().give_back(static_cast<char*>(block), pooled_bytes);
#endif
  ::operator delete(block, kCacheLine);
}

}  // namespace dcrf
