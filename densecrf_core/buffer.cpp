#include "buffer.hpp"

#include <cstdint>
#include <new>

#ifdef __linux__
#include <sys/mman.h>

#include <fstream>
#include <string>

// AddressSanitizer guards only what comes from the heap.
#ifndef __SANITIZE_ADDRESS__
#define DCRF_MAPS_LARGE_BLOCKS
#endif
#endif

namespace dcrf {

constexpr std::align_val_t kCacheLine{64};
[[maybe_unused]] constexpr size_t kHugePage = size_t{2} << 20;

#ifdef __linux__
static size_t kib_in(const char* path, const char* field) {
  std::ifstream file(path);
  size_t kib = 0;
  for (std::string word; file >> word;) {
    if (word == field) file >> kib;
  }
  return kib;
}
#endif

// Linux grants memory that it does not have, and kills the process that then touches it.
void require_memory([[maybe_unused]] size_t bytes) {
#ifdef __linux__
  if (bytes < size_t{256} << 20) return;
  const size_t kib = bytes / 1024;
  const size_t free = kib_in("/proc/meminfo", "MemAvailable:");
  if (free > 0 && kib > free + kib_in("/proc/meminfo", "SwapFree:")) throw std::bad_alloc();
  size_t container_bytes = 0;  // Stays zero if the file is missing, or says "max".
  std::ifstream("/sys/fs/cgroup/memory.max") >> container_bytes;
  if (container_bytes > 0 &&
      kib + kib_in("/proc/self/status", "RssAnon:") > container_bytes / 1024) {
    throw std::bad_alloc();
  }
#endif
}

Block allocate(size_t bytes) {
  require_memory(bytes);
#ifdef DCRF_MAPS_LARGE_BLOCKS
  // Faulting in 4 KiB pages would cost as much as several iterations. A mapping of its own can have
  // huge pages without inflating the heap, and goes back to the system at once.
  if (bytes >= kHugePage / 2) {
    const size_t mapped = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    // Only aligned stretches can be huge, and older kernels do not align them.
    void* room = mmap(nullptr, mapped + kHugePage, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) throw std::bad_alloc();
    const size_t lead = (0 - reinterpret_cast<std::uintptr_t>(room)) % kHugePage;
    char* block = static_cast<char*>(room) + lead;
    if (lead > 0) munmap(room, lead);
    munmap(block + mapped, kHugePage - lead);
    madvise(block, (bytes + kHugePage / 2) / kHugePage * kHugePage, MADV_HUGEPAGE);
    return Block(block, ReleaseBlock{mapped});
  }
#endif
  return Block(::operator new(bytes, kCacheLine), ReleaseBlock{0});
}

void discard_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef DCRF_MAPS_LARGE_BLOCKS
  // Whole huge pages only, since splitting one is slow.
  const size_t lead = (0 - reinterpret_cast<std::uintptr_t>(data)) % kHugePage;
  if (bytes < lead + kHugePage) return;
  madvise(static_cast<char*>(data) + lead, (bytes - lead) / kHugePage * kHugePage, MADV_DONTNEED);
#endif
}

void ReleaseBlock::operator()(void* block) const {
#ifdef DCRF_MAPS_LARGE_BLOCKS
  if (mapped_bytes > 0) return static_cast<void>(munmap(block, mapped_bytes));
#endif
  ::operator delete(block, kCacheLine);
}

}  // namespace dcrf
