// Which x86 instruction sets both this CPU and its operating system support.
#pragma once

#if defined(_M_X64) && !defined(__clang__)
#include <intrin.h>

inline bool cpu_has_bits(int leaf, int index, unsigned bits) {
  int registers[4];
  __cpuid(registers, 0);
  if (registers[0] < leaf) return false;
  __cpuidex(registers, leaf, 0);
  return (static_cast<unsigned>(registers[index]) & bits) == bits;
}
inline bool cpu_has_avx2() {
  constexpr unsigned kFmaAndXsave = 1u << 12 | 1u << 27, kAvx2AndBmi = 1u << 3 | 1u << 5 | 1u << 8;
  return cpu_has_bits(1, 2, kFmaAndXsave) && (_xgetbv(0) & 0x6) == 0x6 &&
         cpu_has_bits(7, 1, kAvx2AndBmi);
}
inline bool cpu_has_avx512() {
  constexpr unsigned kFDqCdBwVl = 1u << 16 | 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31;
  return cpu_has_avx2() && (_xgetbv(0) & 0xE0) == 0xE0 && cpu_has_bits(7, 1, kFDqCdBwVl);
}
#elif defined(__x86_64__)
inline bool cpu_has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}
inline bool cpu_has_avx512() {
  return cpu_has_avx2() && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512vl");
}
#else
inline bool cpu_has_avx2() { return false; }
inline bool cpu_has_avx512() { return false; }
#endif
