#include "softmax.hpp"

#include "simd.hpp"

namespace dcrf {

using namespace simd;

std::vector<float> merge(const std::vector<Peaks>& workers, int rows) {
  std::vector<float> peaks(rows, 0.0f);
  for (const Peaks& worker : workers) {
    for (int row = 0; row < rows; ++row) peaks[row] = std::max(peaks[row], worker.of(row));
  }
  return peaks;
}

void softmax(Planes chunk, int rows, float* shift, float* total, Peaks& peaks) {
  constexpr int kAtOnce = 4;       // Independent packets hide each other's latency.
  constexpr int kRowsPerSum = 32;  // One running sum over hundreds of labels would lose digits.
  for (int p = 0; p < kChunk; p += kAtOnce * kLanes) {
    const auto at = [&](int row, int i) { return chunk[row] + p + i * kLanes; };
    Packet top[kAtOnce], sum[kAtOnce];
    unrolled<kAtOnce>([&](int i) {
      top[i] = load(at(0, i));
      sum[i] = all(0);
    });
    for (int row = 1; row < rows; ++row) {
      unrolled<kAtOnce>([&](int i) { top[i] = pmax(top[i], load(at(row, i))); });
    }
    for (int first = 0; first < rows; first += kRowsPerSum) {
      Packet part[kAtOnce];
      unrolled<kAtOnce>([&](int i) { part[i] = all(0); });
      for (int row = first; row < std::min(first + kRowsPerSum, rows); ++row) {
        unrolled<kAtOnce>([&](int i) {
          const Packet value = exp_below_88(psub(load(at(row, i)), top[i]));
          store(at(row, i), value);
          part[i] = padd(part[i], value);
        });
      }
      unrolled<kAtOnce>([&](int i) { sum[i] = padd(sum[i], part[i]); });
    }
    unrolled<kAtOnce>([&](int i) {
      store(shift + p + i * kLanes, top[i]);
      store(total + p + i * kLanes, sum[i]);
      sum[i] = pdiv(all(1), sum[i]);
    });
    for (int row = 0; row < rows; ++row) {
      Packet peak = load(peaks.lanes(row));
      unrolled<kAtOnce>([&](int i) {
        const Packet value = pmul(load(at(row, i)), sum[i]);
        store(at(row, i), value);
        peak = pmax(peak, value);
      });
      store(peaks.lanes(row), peak);
    }
  }
}

void probabilities(const float* logits, const float* shift, const float* total, int count,
                   float* out) {
  for (int p = 0; p < count; p += kLanes) {
    store(out + p, pdiv(exp_below_88(psub(load(logits + p), load(shift + p))), load(total + p)));
  }
}

}  // namespace dcrf
