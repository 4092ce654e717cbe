// What Linux and the process's control groups allow. Their files are looked for under `root`.
// Elsewhere nothing is known, and there is no limit.
#pragma once

#include <cstddef>
#include <string>

namespace dcrf {

// In bytes: all the memory that the process may ever hold, and what it could still touch now.
std::size_t memory_limit(const std::string& root = "");
std::size_t memory_left(const std::string& root = "");

// How many cores' worth of time the process may use, or infinity.
double cpu_quota(const std::string& root = "");

}  // namespace dcrf
