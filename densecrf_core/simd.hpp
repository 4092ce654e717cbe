// Vectors for every instruction set from one text, on Eigen's packets.
#pragma once

#if defined(__GNUC__) && !defined(__clang__)
// A packet as a template argument loses its may_alias attribute. Only intrinsics touch memory here.
#pragma GCC diagnostic ignored "-Wignored-attributes"
// GCC 12 takes the deliberately undefined operands in its own AVX-512 header for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <Eigen/Core>
#pragma GCC diagnostic pop
#else
#include <Eigen/Core>
#endif

#include <algorithm>
#include <type_traits>
#include <utility>

#include "buffer.hpp"

namespace dcrf::simd {

using Eigen::internal::padd;
using Eigen::internal::pdiv;
using Eigen::internal::pmadd;
using Eigen::internal::pmax;
using Eigen::internal::pmul;
using Eigen::internal::pset1;
using Eigen::internal::psub;

using Values = Eigen::Map<Eigen::ArrayXf>;
using ConstValues = Eigen::Map<const Eigen::ArrayXf>;

using Packet = Eigen::internal::packet_traits<float>::type;
constexpr int kLanes = Eigen::internal::packet_traits<float>::size;

template <class P = Packet>
EIGEN_ALWAYS_INLINE P load(const float* from) {
  return Eigen::internal::ploadu<P>(from);
}
template <class P>
EIGEN_ALWAYS_INLINE void store(float* to, const P& value) {
  Eigen::internal::pstoreu(to, value);
}
EIGEN_ALWAYS_INLINE Packet all(float value) { return pset1<Packet>(value); }

template <class T>
EIGEN_ALWAYS_INLINE void prefetch([[maybe_unused]] const T* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address);
#elif defined(_M_X64)
  _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T0);
#endif
}

// exp(x) for x < 88, in half the instructions of the general one. It gives exactly 1 at 0,
// exactly 0 from -88 down to -infinity, and NaN for NaN.
EIGEN_ALWAYS_INLINE Packet exp_below_88(const Packet& x) {
  using namespace Eigen::internal;
  using Bits = unpacket_traits<Packet>::integer_packet;
  const Packet power = pmax(pmul(x, all(1.44269504f)), all(-127));
  // Adding this rounds to a whole number, and leaves its biased exponent in the low bits.
  const Packet rounder = all(12582912.0f + 127);
  const Packet rounded = padd(power, rounder);
  const Packet f = psub(power, psub(rounded, rounder));
  Packet y = pmadd(all(1.3264723e-3f), f, all(9.6715130e-3f));  // 2^f on [-1/2, 1/2]
  y = pmadd(y, f, all(5.5507336e-2f));
  y = pmadd(y, f, all(2.4022242e-1f));
  y = pmadd(y, f, all(6.9314698e-1f));
  y = pmadd(y, f, all(1));
  return pmul(y, preinterpret<Packet>(plogical_shift_left<23>(preinterpret<Bits>(rounded))));
}

// W floats in registers: the widest packet that fits, and then the rest.
template <int W>
struct Row {
  static constexpr int kHead = W < 4 ? 1 : std::min(kLanes, W >= 16 ? 16 : W >= 8 ? 8 : 4);
  using Head = std::conditional_t<kHead == 1, float,
                                  typename Eigen::internal::find_best_packet<float, kHead>::type>;
  using Tail = Row<W - kHead>;
  Head head;
  Tail tail;

  static EIGEN_ALWAYS_INLINE Row zero() { return {pset1<Head>(0), Tail::zero()}; }
  static EIGEN_ALWAYS_INLINE Row load(const float* from) {
    return {simd::load<Head>(from), Tail::load(from + kHead)};
  }
  EIGEN_ALWAYS_INLINE void store(float* to) const {
    simd::store(to, head);
    tail.store(to + kHead);
  }
  EIGEN_ALWAYS_INLINE Row operator+(const Row& other) const {
    return {padd(head, other.head), tail + other.tail};
  }
  EIGEN_ALWAYS_INLINE Row operator*(float factor) const {
    return {pmul(head, pset1<Head>(factor)), tail * factor};
  }
  // *this + factor * other
  EIGEN_ALWAYS_INLINE Row plus(float factor, const Row& other) const {
    return {pmadd(pset1<Head>(factor), other.head, head), tail.plus(factor, other.tail)};
  }
  EIGEN_ALWAYS_INLINE Row plus(const Row& factors, const Row& other) const {
    return {pmadd(factors.head, other.head, head), tail.plus(factors.tail, other.tail)};
  }
};

template <>
struct Row<0> {
  static Row zero() { return {}; }
  static Row load(const float*) { return {}; }
  void store(float*) const {}
  Row operator+(Row) const { return {}; }
  Row plus(Row, Row) const { return {}; }
  Row operator*(float) const { return {}; }
  Row plus(float, Row) const { return {}; }
};

template <int N, class Body, int... I>
EIGEN_ALWAYS_INLINE void unrolled(Body&& body, std::integer_sequence<int, I...>) {
  (body(I), ...);
}
// Calls body(0..N-1) with no loop, so that arrays indexed by it stay in registers.
template <int N, class Body>
EIGEN_ALWAYS_INLINE void unrolled(Body&& body) {
  unrolled<N>(body, std::make_integer_sequence<int, N>());
}

// Transposes W columns of `points` rows, square by square: get(point, column) gives packets, and
// put(point, column, packet) takes them. With `FromRows` it gets rows and puts columns.
template <int W, bool FromRows, int First = 0, class Get, class Put>
EIGEN_ALWAYS_INLINE void transpose(int points, Get&& get, Put&& put) {
  if constexpr (First < W) {
    using P = typename Row<W - First>::Head;
    constexpr int kSide = Row<W - First>::kHead;
    for (int p = 0; p < points; p += kSide) {
      Eigen::internal::PacketBlock<P, kSide> square;
      unrolled<kSide>([&](int i) {
        get(FromRows ? p + i : p, FromRows ? First : First + i, square.packet[i]);
      });
      Eigen::internal::ptranspose(square);
      unrolled<kSide>([&](int i) {
        put(FromRows ? p : p + i, FromRows ? First + i : First, square.packet[i]);
      });
    }
    transpose<W, FromRows, First + kSide>(points, get, put);
  }
}

}  // namespace dcrf::simd
