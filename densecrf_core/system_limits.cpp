#include "system_limits.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <sstream>

namespace dcrf {
namespace {

// The number after `field` in a file, or else zero.
size_t number_in(const std::string& path, const char* field) {
  std::ifstream file(path);
  size_t number = 0;
  for (std::string word; file >> word;) {
    if (word == field) file >> number;
  }
  return number;
}

bool lists(const std::string& names, const std::string& controller) {
  return ("," + names + ",").find("," + controller + ",") != std::string::npos;
}

// This process's control group, from lines of "id:controllers:path". Version 2 lists none.
std::string own_group(const std::string& root, const std::string& controller) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, names, path;
       getline(file, id, ':') && getline(file, names, ':') && getline(file, path);) {
    if (lists(names, controller)) return path;
  }
  return "";
}

// The table of mounts writes a space or a backslash in a path as three octal digits.
std::string unescaped(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    path.replace(at, 4, 1, static_cast<char>(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
  }
  return path;
}

// Calls visit(folder, is version 2) for this process's control group and for those above it.
template <class Visit>
void each_group(const std::string& root, const std::string& controller, Visit visit) {
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; getline(mounts, line);) {
    std::string word, top, folder, type, options;
    std::istringstream fields(line);
    fields >> word >> word >> word >> top >> folder;
    while (fields >> word && word != "-") continue;
    fields >> type >> word >> options;
    const bool is_v2 = type == "cgroup2";
    if (!is_v2 && !(type == "cgroup" && lists(options, controller))) continue;

    // A container's mount shows only the groups from `top` down.
    top = top == "/" ? "" : unescaped(top);
    std::string group = own_group(root, is_v2 ? "" : controller) + "/";
    if (group.rfind(top + "/", 0) != 0) continue;
    for (group.erase(0, top.size()); !group.empty();) {
      group.erase(group.rfind('/'));
      visit(root + unescaped(folder) + group, is_v2);
    }
  }
}

size_t lesser_limit(size_t least, size_t limit) { return limit ? std::min(least, limit) : least; }

size_t group_memory_limit(const std::string& root) {
  size_t least = SIZE_MAX;
  each_group(root, "memory", [&](const std::string& group, bool is_v2) {
    size_t limit = 0;  // Stays zero if the file is missing, or says "max".
    std::ifstream(group + (is_v2 ? "/memory.max" : "/memory.limit_in_bytes")) >> limit;
    least = lesser_limit(least, limit);
    if (is_v2) return;  // Version 1 also tells of the groups above the mount.
    least = lesser_limit(least, number_in(group + "/memory.stat", "hierarchical_memory_limit"));
  });
  return least;
}

}  // namespace

size_t memory_limit(const std::string& root) {
  const size_t installed = 1024 * number_in(root + "/proc/meminfo", "MemTotal:");
  return lesser_limit(group_memory_limit(root), installed);
}

size_t memory_left(const std::string& root) {
  const std::string meminfo = root + "/proc/meminfo";
  const size_t limit = group_memory_limit(root), free = number_in(meminfo, "MemAvailable:");
  const size_t held = 1024 * number_in(root + "/proc/self/status", "RssAnon:");
  return lesser_limit(limit - std::min(held, limit),
                      free ? 1024 * (free + number_in(meminfo, "SwapFree:")) : 0);
}

double cpu_quota(const std::string& root) {
  double least = HUGE_VAL;
  each_group(root, "cpu", [&](const std::string& group, bool is_v2) {
    double quota = 0, period = 0;  // No limit is "max" or -1.
    std::ifstream(group + (is_v2 ? "/cpu.max" : "/cpu.cfs_quota_us")) >> quota >> period;
    if (!is_v2) std::ifstream(group + "/cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) least = std::min(least, quota / period);
  });
  return least;
}

}  // namespace dcrf
