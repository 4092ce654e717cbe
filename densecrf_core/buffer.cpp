#include "buffer.hpp"

#include <cstdint>
#include <new>

#ifdef __linux__
#include <sys/mman.h>

#include <algorithm>
#include <fstream>
#include <sstream>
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
// The number after `field` in a file, or else zero.
static size_t number_in(const std::string& path, const char* field) {
  std::ifstream file(path);
  size_t number = 0;
  for (std::string word; file >> word;) {
    if (word == field) file >> number;
  }
  return number;
}

static bool lists_memory(const std::string& names) {
  return ("," + names + ",").find(",memory,") != std::string::npos;
}

// This process's control group, from lines of "id:controllers:path". Version 2 lists none.
static std::string own_group(const std::string& root, bool is_v2) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, names, path;
       getline(file, id, ':') && getline(file, names, ':') && getline(file, path);) {
    if (is_v2 ? names.empty() : lists_memory(names)) return path;
  }
  return "";
}

// The table of mounts writes a space or a backslash in a path as three octal digits.
static std::string unescaped(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    path.replace(at, 4, 1, static_cast<char>(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
  }
  return path;
}

// The least memory limit, in bytes, of this process's control group and of those above it.
static size_t group_limit(const std::string& root) {
  size_t least = SIZE_MAX;
  const auto lower_to = [&](size_t limit) { least = limit > 0 ? std::min(least, limit) : least; };
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; getline(mounts, line);) {
    std::string word, top, folder, type, options;
    std::istringstream fields(line);
    fields >> word >> word >> word >> top >> folder;
    while (fields >> word && word != "-") continue;
    fields >> type >> word >> options;
    const bool is_v2 = type == "cgroup2";
    if (!is_v2 && !(type == "cgroup" && lists_memory(options))) continue;

    // A container's mount shows only the groups from `top` down.
    top = top == "/" ? "" : unescaped(top);
    folder = root + unescaped(folder);
    std::string group = own_group(root, is_v2) + "/";
    if (group.rfind(top + "/", 0) != 0) continue;
    for (group.erase(0, top.size()); !group.empty();) {
      group.erase(group.rfind('/'));
      size_t limit = 0;  // Stays zero if the file is missing, or says "max".
      std::ifstream(folder + group + (is_v2 ? "/memory.max" : "/memory.limit_in_bytes")) >> limit;
      lower_to(limit);
      // Version 1 also tells of the groups above the mount.
      if (!is_v2) lower_to(number_in(folder + group + "/memory.stat", "hierarchical_memory_limit"));
    }
  }
  return least;
}
#endif

// Linux grants memory that it does not have, and kills the process that then touches it.
void require_memory([[maybe_unused]] size_t bytes, [[maybe_unused]] const char* system_root) {
#ifdef __linux__
  if (bytes < size_t{256} << 20) return;
  const std::string root = system_root, meminfo = root + "/proc/meminfo";
  const size_t kib = bytes / 1024;
  const size_t free = number_in(meminfo, "MemAvailable:");
  if (free > 0 && kib > free + number_in(meminfo, "SwapFree:")) throw std::bad_alloc();
  if (kib + number_in(root + "/proc/self/status", "RssAnon:") > group_limit(root) / 1024) {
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
