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
#include <cstring>
#include <type_traits>
#include <utility>

#include "buffer.hpp"

// For a kernel made of many small lambdas, which must all be inlined to keep it in registers.
#ifdef __GNUC__
#define DCRF_FLATTEN __attribute__((flatten))
#else
#define DCRF_FLATTEN
#endif

namespace dcrf::simd {

using Eigen::internal::padd;
using Eigen::internal::pand;
using Eigen::internal::pcmp_eq;
using Eigen::internal::pcmp_le;
using Eigen::internal::pcmp_lt;
using Eigen::internal::pdiv;
using Eigen::internal::pmadd;
using Eigen::internal::pmax;
using Eigen::internal::pmin;
using Eigen::internal::pmul;
using Eigen::internal::pselect;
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
// For a packet with several uses. GCC would load it for each, which is slow across cache lines.
EIGEN_ALWAYS_INLINE Packet load_once(const float* from) {
  Packet value = load(from);
#if defined(__GNUC__) && defined(__AVX2__)
  asm("" : "+v"(value));
#endif
  return value;
}
template <class P>
EIGEN_ALWAYS_INLINE void store(float* to, const P& value) {
  Eigen::internal::pstoreu(to, value);
}
EIGEN_ALWAYS_INLINE Packet all(float value) { return pset1<Packet>(value); }

// A packet in memory, at any alignment.
struct Lanes {
  float values[kLanes];
  EIGEN_ALWAYS_INLINE Packet get() const { return load(values); }
  EIGEN_ALWAYS_INLINE void set(const Packet& packet) { store(values, packet); }
};

// A packet of value(0), value(1) and so on.
template <class Value>
EIGEN_ALWAYS_INLINE Packet each_lane(const Value& value) {
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = static_cast<float>(value(i));
  return load(lanes);
}

// Loads and stores up to a packet of values, at the end of a row.
EIGEN_ALWAYS_INLINE Packet load_first(const float* from, int count) {
  if (count == kLanes) return load(from);
  return each_lane([&](int i) { return from[std::min(i, count - 1)]; });
}
EIGEN_ALWAYS_INLINE void store_first(float* to, const Packet& value, int count) {
  if (count == kLanes) return store(to, value);
  float lanes[kLanes];
  store(lanes, value);
  std::copy_n(lanes, count, to);
}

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

// A number in every lane, broadcast once for packets of any width.
struct Factor {
  EIGEN_ALWAYS_INLINE Factor(float number) : value(number), lanes(all(number)) {}

  template <class P>
  EIGEN_ALWAYS_INLINE P as() const {
    if constexpr (std::is_same_v<P, float>) {
      return value;
    } else {
      P narrow;
      std::memcpy(&narrow, &lanes, sizeof(P));
      return narrow;
    }
  }

  float value;
  Packet lanes;
};

// W floats in registers: the widest packet that fits, and then the rest.
template <int W>
struct Row {
  static constexpr int kHead = W < 4 ? 1 : std::min(kLanes, W >= 16 ? 16 : W >= 8 ? 8 : 4);
  using Head = std::conditional_t<kHead == 1, float,
                                  typename Eigen::internal::find_best_packet<float, kHead>::type>;
  using Tail = Row<W - kHead>;
  Head head;
  Tail tail;

  static EIGEN_ALWAYS_INLINE Row all(float value) { return {pset1<Head>(value), Tail::all(value)}; }
  static EIGEN_ALWAYS_INLINE Row zero() { return all(0); }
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
  EIGEN_ALWAYS_INLINE Row operator-(const Row& other) const {
    return {psub(head, other.head), tail - other.tail};
  }
  EIGEN_ALWAYS_INLINE Row operator*(const Factor& factor) const {
    return {pmul(head, factor.as<Head>()), tail * factor};
  }
  EIGEN_ALWAYS_INLINE Row max(const Row& other) const {
    return {pmax(head, other.head), tail.max(other.tail)};
  }
  EIGEN_ALWAYS_INLINE Row min(const Row& other) const {
    return {pmin(head, other.head), tail.min(other.tail)};
  }
  // *this + factor * other
  EIGEN_ALWAYS_INLINE Row plus(const Factor& factor, const Row& other) const {
    return {pmadd(factor.as<Head>(), other.head, head), tail.plus(factor, other.tail)};
  }
  EIGEN_ALWAYS_INLINE Row plus(const Row& factors, const Row& other) const {
    return {pmadd(factors.head, other.head, head), tail.plus(factors.tail, other.tail)};
  }
};

template <>
struct Row<0> {
  static Row all(float) { return {}; }
  static Row zero() { return {}; }
  static Row load(const float*) { return {}; }
  void store(float*) const {}
  Row operator+(Row) const { return {}; }
  Row operator-(Row) const { return {}; }
  Row max(Row) const { return {}; }
  Row min(Row) const { return {}; }
  Row plus(Row, Row) const { return {}; }
  Row operator*(const Factor&) const { return {}; }
  Row plus(const Factor&, Row) const { return {}; }
};

template <int W>
EIGEN_ALWAYS_INLINE Eigen::Array<float, W, 1> lanes_of(Row<W> row) {
  Eigen::Array<float, W, 1> lanes;
  row.store(lanes.data());
  return lanes;
}

template <int N, class Body, int... I>
EIGEN_ALWAYS_INLINE void unrolled(Body&& body, std::integer_sequence<int, I...>) {
  (body(I), ...);
}
// Calls body(0..N-1) with no loop, so that arrays indexed by it stay in registers.
template <int N, class Body>
EIGEN_ALWAYS_INLINE void unrolled(Body&& body) {
  unrolled<N>(body, std::make_integer_sequence<int, N>());
}

// Calls body(0..count-1), with no loop if the count is a constant.
template <class Count, class Body>
EIGEN_ALWAYS_INLINE void repeat(Count count, Body&& body) {
  if constexpr (std::is_integral_v<Count>) {
    for (int i = 0; i < count; ++i) body(i);
  } else {
    unrolled<Count::value>(body);
  }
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
