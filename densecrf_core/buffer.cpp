#include "buffer.hpp"

#include <new>

#ifdef __linux__
#include <sys/mman.h>

#include <fstream>
#include <string>
#endif

namespace dcrf {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;

// Linux grants memory that it does not have, and kills the process that then touches it.
bool fits_in_memory([[maybe_unused]] size_t bytes) {
#ifdef __linux__
  if (bytes < size_t{256} << 20) return true;
  std::ifstream meminfo("/proc/meminfo");
  size_t free_kib = 0;
  for (std::string word; meminfo >> word;) {
    size_t kib = 0;
    if ((word == "MemAvailable:" || word == "SwapFree:") && meminfo >> kib) free_kib += kib;
  }
  if (free_kib > 0) return bytes / 1024 <= free_kib;
#endif
  return true;
}

}  // namespace

void ReleaseBlock::operator()(void* block) const {
  ::operator delete(block, std::align_val_t{alignment});
}

Block allocate(size_t bytes) {
  if (!fits_in_memory(bytes)) throw std::bad_alloc();
  const size_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  Block block(::operator new(bytes, std::align_val_t{alignment}), ReleaseBlock{alignment});
#ifdef MADV_HUGEPAGE
  // Faulting in 4 KiB pages would cost as much as several iterations.
  if (bytes >= kHugePage) madvise(block.get(), bytes - bytes % kHugePage, MADV_HUGEPAGE);
#endif
  return block;
}

}  // namespace dcrf
