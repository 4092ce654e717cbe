#include "softmax.hpp"

#include <limits>

#include "simd.hpp"

namespace dcrf {
namespace {

using namespace simd;

constexpr int kAtOnce = 4;  // Independent packets hide each other's latency.
using Packets = Packet[kAtOnce];

// Sets `q` to exp(logit - top), and adds those to `sum`.
EIGEN_ALWAYS_INLINE void exponentiate(ConstPlanes logits, int rows, const Packets& top, Planes q,
                                      Packets& sum) {
  constexpr int kRowsPerSum = 32;  // One running sum over hundreds of labels would lose digits.
  for (int first = 0; first < rows; first += kRowsPerSum) {
    Packets part;
    unrolled<kAtOnce>([&](int i) { part[i] = all(0); });
    for (int row = first; row < std::min(first + kRowsPerSum, rows); ++row) {
      unrolled<kAtOnce>([&](int i) {
        const Packet value = exp_below_88(psub(load(logits[row] + i * kLanes), top[i]));
        store(q[row] + i * kLanes, value);
        part[i] = padd(part[i], value);
      });
    }
    unrolled<kAtOnce>([&](int i) { sum[i] = padd(sum[i], part[i]); });
  }
}

EIGEN_ALWAYS_INLINE void scale(Planes q, int rows, const Packets& factor) {
  for (int row = 0; row < rows; ++row) {
    unrolled<kAtOnce>(
        [&](int i) { store(q[row] + i * kLanes, pmul(load(q[row] + i * kLanes), factor[i])); });
  }
}

}  // namespace

DCRF_FLATTEN void softmax(ConstPlanes logits, int rows, Planes q, float* shift, float* total) {
  for (int p = 0; p < kChunk; p += kAtOnce * kLanes) {
    Packets top, sum;
    unrolled<kAtOnce>([&](int i) {
      top[i] = load(logits[0] + p + i * kLanes);
      sum[i] = all(0);
    });
    for (int row = 1; row < rows; ++row) {
      unrolled<kAtOnce>([&](int i) { top[i] = pmax(top[i], load(logits[row] + p + i * kLanes)); });
    }
    exponentiate(logits.from_point(p), rows, top, q.from_point(p), sum);
    unrolled<kAtOnce>([&](int i) {
      store(shift + p + i * kLanes, top[i]);
      store(total + p + i * kLanes, sum[i]);
      sum[i] = pdiv(all(1), sum[i]);
    });
    scale(q.from_point(p), rows, sum);
  }
}

DCRF_FLATTEN void softmax(Planes chunk, int rows, const Rest& rest, Verdict& verdict) {
  for (int p = 0; p < kChunk; p += kAtOnce * kLanes) {
    const Planes q = chunk.from_point(p);
    Packets best, top, winner, sum;
    unrolled<kAtOnce>([&](int i) {
      best[i] = all(std::numeric_limits<float>::lowest());
      winner[i] = sum[i] = all(0);
    });
    for (int row = 0; row < rows; ++row) {
      const Packet number = all(static_cast<float>(row));
      unrolled<kAtOnce>([&](int i) {
        const Packet logit = load(q[row] + i * kLanes);
        winner[i] = pselect(pcmp_lt(best[i], logit), number, winner[i]);
        best[i] = pmax(best[i], logit);
      });
    }
    unrolled<kAtOnce>([&](int i) {
      top[i] = rest.labels > 0 ? pmax(best[i], load(rest.floor + p + i * kLanes)) : best[i];
    });
    exponentiate(q, rows, top, q, sum);
    unrolled<kAtOnce>([&](int i) {
      const int at = p + i * kLanes;
      const Packet boost = exp_below_88(pmin(psub(load(rest.base + at), top[i]), all(80)));
      const Packet floor = exp_below_88(pmin(psub(load(rest.floor + at), top[i]), all(0)));
      const Packet others =
          pmadd(all(static_cast<float>(rest.labels)), floor, pmul(load(rest.surplus + at), boost));
      // Unless a row is at the top, the rest has at least as much.
      const Packet leader = pand(pcmp_eq(best[i], top[i]), all(1));
      const Packet total = padd(sum[i], others);
      sum[i] = pdiv(all(1), total);
      store(verdict.boost + at, pmul(boost, sum[i]));
      store(verdict.floor + at, pmul(floor, sum[i]));
      store(verdict.doubt + at, pmul(psub(total, pmax(leader, others)), sum[i]));
      store(verdict.winner + at,
            pselect(pcmp_lt(others, leader), winner[i], all(static_cast<float>(rows))));
    });
    scale(q, rows, sum);
  }
}

}  // namespace dcrf
