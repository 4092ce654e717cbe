#include "neighbour_field.hpp"

#include "cell_scores.hpp"

namespace dcrf {

using namespace simd;

// A neighbour's colour counts by (1 - d^2 / 8)^4, which is close to a Gaussian and much quicker.
constexpr float kPerColourReach = 0.35355339f;

// Neighbours go in pairs. That hides the latency of their sum, and lets two weights with colour
// share a word, since those are most of the memory. The lower adds only rounding to the upper.
constexpr int kPair = 2;
constexpr float kGreatestLevel = 32766;
using Words = Eigen::internal::unpacket_traits<Packet>::integer_packet;

static EIGEN_ALWAYS_INLINE Packet packed(const Packet& upper, const Packet& lower) {
  using namespace Eigen::internal;
  return preinterpret<Packet>(
      padd(plogical_shift_left<16>(pcast<Packet, Words>(upper)), pcast<Packet, Words>(lower)));
}

static EIGEN_ALWAYS_INLINE Packet unpacked(const Packet& pair, bool lower) {
  using namespace Eigen::internal;
  const Words words = preinterpret<Words>(pair);
  return pcast<Words, Packet>(lower ? plogical_shift_left<16>(words) : words);
}

std::vector<NeighbourField::Stencil> NeighbourField::stencils_of(const CellModel& model,
                                                                 Shape shape) {
  std::vector<Stencil> stencils;
  for (int i = 0; i < static_cast<int>(model.terms.size()); ++i) {
    const CellTerm& term = model.terms[i];
    const bool joins = i > 0 && !term.has_colour && model.terms[i - 1].has_colour &&
                       model.terms[i - 1].widths == term.widths;
    if (!joins) stencils.push_back({choose_neighbours(term.widths, shape, model.neighbours)});
    (term.has_colour ? stencils.back().coloured : stencils.back().plain) = i;
  }
  return stencils;
}

Shape NeighbourField::reach_of(const std::vector<Stencil>& stencils) {
  Shape reach = {};
  for (const Stencil& stencil : stencils) {
    for (const Neighbour& one : stencil.neighbours) {
      for (int a : {0, 1, 2}) reach[a] = std::max(reach[a], one.offset[a]);
    }
  }
  return reach;
}

NeighbourField::NeighbourField(const CellModel& model, Shape shape, const std::uint8_t* open,
                               ConstPlanes colours, ConstPlanes unary, int columns, bool mix,
                               Runtime runtime)
    : columns_(columns),
      terms_(static_cast<int>(model.terms.size())),
      iterations_(terms_ ? model.iterations : 0),
      stencils_(stencils_of(model, shape)),
      band_(shape, open, reach_of(stencils_)),
      members_(band_.size() * columns),
      member_counts_(band_.size()),
      per_totals_(terms_ * points()) {
  for (Stencil& stencil : stencils_) {
    for (const Neighbour& one : stencil.neighbours)
      stencil.steps.push_back(band_.step(one.offset)), stencil.weights.push_back(one.weight);
    const size_t padded = (stencil.steps.size() + kPair - 1) / kPair * kPair;
    const float greatest = *std::max_element(stencil.weights.begin(), stencil.weights.end());
    for (float& weight : stencil.weights) weight *= kGreatestLevel / greatest;
    stencil.steps.resize(padded), stencil.weights.resize(padded);
    if (stencil.coloured >= 0) stencil.likeness = Buffer<float>(padded / kPair * points());
  }
  const int features = static_cast<int>(model.colour_widths.size());
  Buffer<float> storage;
  const Planes planes = band_.planes(storage, 1 + features);  // First 1 at the open cells.
  Team team(runtime, points());
  band_.share_out(team, [&](size_t first, size_t end, size_t, int) {
    band_.clear(planes, 1 + features, first, end);
    for (size_t i = first; i < end; ++i) {
      const size_t cell = band_[i].cell, place = band_[i].place;
      const int count = band_[i].count;
      const Packet ones = count == kLanes
                              ? each_lane([&](int n) { return open[cell + n]; })
                              : each_lane([&](int n) { return n < count && open[cell + n]; });
      const Packet is_open = pcmp_lt(all(0), ones);
      store(planes[0] + place, ones);
      for (int f = 0; f < features; ++f) {
        const Packet factor = all(std::min(kPerColourReach / model.colour_widths[f], 1e30f));
        const Packet colour = pmul(load_first(colours[f] + cell, count), factor);
        store(planes[1 + f] + place, pand(is_open, colour));
      }
      Member* member = members(i);
      for (int c = 0; c < columns; ++c) {
        const Packet is_free =
            pand(is_open, pcmp_lt(all(-kCertain / 2), load_first(unary[c] + cell, count)));
        member->is_free.set(pand(is_free, all(1))), member->column = c;
        member += mix || Eigen::internal::predux_any(is_free);
      }
      member_counts_[i] = static_cast<int>(member - members(i));
    }
  });
  band_.share_out(team, [&](size_t first, size_t end, size_t, int) {
    for (size_t i = first; i < end; ++i) {
      features == 3   ? weigh_neighbours(i, planes, Constant<3>())
      : features == 1 ? weigh_neighbours(i, planes, Constant<1>())
                      : weigh_neighbours(i, planes, features);
    }
  });
}

template <class Count>
DCRF_FLATTEN void NeighbourField::weigh_neighbours(size_t strip, ConstPlanes planes,
                                                   Count features) {
  const ConstPlanes here = planes.from_point(band_[strip].place);
  for (const Stencil& stencil : stencils_) {
    const std::ptrdiff_t* steps = stencil.steps.data();
    const float* weights = stencil.weights.data();
    const size_t count = stencil.steps.size();
    float* likeness = stencil.likeness_of(strip);
    Packet plain = all(1e-30f), coloured = plain, own[3];
    if (!likeness) plain = padd(plain, sum<1>(stencil, strip, {planes[0]})[0].plain);
    repeat(features, [&](int f) { own[std::min(f, 2)] = load(here[1 + f]); });
    const auto level = [&](size_t n) {
      const ConstPlanes there{here.data + steps[n], here.stride};
      Packet distance = all(-1);
      repeat(features, [&](int f) {
        const Packet gap = psub(features > 3 ? load(here[1 + f]) : own[f], load(there[1 + f]));
        distance = pmadd(gap, gap, distance);
      });
      const Packet near = pmin(distance, all(0)), squared = pmul(near, near);
      const Packet weight = pmul(all(weights[n]), load(there[0]));
      plain = padd(plain, weight);
      return pmadd(pmul(squared, squared), weight, all(0.5f));
    };
    for (size_t n = 0; likeness && n < count; n += kPair) {
      const Packet upper = level(n), pair = packed(upper, level(n + 1));
      store(likeness + n / kPair * kLanes, pair);
      coloured = padd(coloured, padd(unpacked(pair, false), unpacked(pair, true)));
    }
    if (stencil.plain >= 0) store(per_total(strip, stencil.plain), pdiv(load(here[0]), plain));
    if (likeness) store(per_total(strip, stencil.coloured), pdiv(load(here[0]), coloured));
  }
}

// Over a strip's neighbours in each of N planes.
template <int N>
EIGEN_ALWAYS_INLINE std::array<NeighbourField::Sums, N> NeighbourField::sum(
    const Stencil& stencil, size_t strip, std::array<const float*, N> planes) const {
  const std::ptrdiff_t* steps = stencil.steps.data();
  const float *weights = stencil.weights.data(), *likeness = stencil.likeness_of(strip);
  const size_t count = stencil.steps.size();
  std::array<Sums, N> parts[kPair];
  unrolled<N>([&](int i) {
    planes[i] += band_[strip].place;
    unrolled<kPair>([&](int part) { parts[part][i] = {all(0), all(0)}; });
  });
  const auto add_up = [&](auto has_colour) {
    for (size_t first = 0; first < count; first += kPair) {
      const Packet pair = has_colour ? load(likeness + first / kPair * kLanes) : all(0);
      unrolled<kPair * N>([&](int k) {
        const size_t n = first + k / N;
        const Packet value = load_once(planes[k % N] + steps[n]);
        Sums& sums = parts[k / N][k % N];
        sums.plain = pmadd(all(weights[n]), value, sums.plain);
        if (has_colour) sums.coloured = pmadd(unpacked(pair, k / N), value, sums.coloured);
      });
    }
  };
  likeness ? add_up(std::true_type()) : add_up(std::false_type());
  unrolled<N>([&](int i) {
    const auto [one, other] = std::pair(parts[0][i], parts[1][i]);
    parts[0][i] = {padd(one.coloured, other.coloured), padd(one.plain, other.plain)};
  });
  return parts[0];
}

// Sets the messages to each member. Of two columns, `q` has only the second less the first.
DCRF_FLATTEN void NeighbourField::listen(size_t strip, ConstPlanes q, const Compatibilities& mus,
                                         Lanes* messages) const {
  const Member* member = members(strip);
  const int count = member_counts_[strip];
  for (int m = 0; m < count; ++m) messages[m].set(all(0));
  const auto add = [&](int term, int from, const Packet& mean) {
    const std::vector<float>& mu = mus[term];
    const bool is_matrix = mu.size() > static_cast<size_t>(columns_);
    for (int to = is_matrix ? 0 : from, end = is_matrix ? count : from + 1; to < end; ++to) {
      const float cost = mu[size_t{1} * is_matrix * to * columns_ + member[from].column];
      messages[to].set(pmadd(all(-cost), mean, messages[to].get()));
    }
  };
  for (const Stencil& stencil : stencils_) {
    const auto hear = [&](const Sums& sums, const auto& take) {
      if (const int term = stencil.coloured; term >= 0)
        take(term, pmul(sums.coloured, load(per_total(strip, term))));
      if (const int term = stencil.plain; term >= 0)
        take(term, pmul(sums.plain, load(per_total(strip, term))));
    };
    const auto hear_members = [&](int first, auto number) {
      std::array<const float*, number()> planes;
      unrolled<number()>([&](int i) { planes[i] = q[member[first + i].column]; });
      const auto sums = sum<number()>(stencil, strip, planes);
      unrolled<number()>([&](int i) {
        hear(sums[i], [&](int term, const Packet& mean) { add(term, first + i, mean); });
      });
    };
    if (columns_ == 2) {
      hear(sum<1>(stencil, strip, {q[0]})[0], [&](int term, const Packet& excess) {
        for (int m = 0; m < count; ++m)
          add(term, m, pmadd(all(member[m].column - 0.5f), excess, all(0.5f)));
      });
      continue;
    }
    int m = 0;
    for (; count - m > 3 || count - m == 2; m += 2) hear_members(m, Constant<2>());
    if (count - m == 3) hear_members(m, Constant<3>());
    if (count - m == 1) hear_members(m, Constant<1>());
  }
}

void NeighbourField::infer(ConstPlanes unary, const Compatibilities& mus, Planes logits,
                           float* history, Runtime runtime) const {
  const int planes = columns_ == 2 ? 1 : columns_;
  Buffer<float> storage;
  Planes last = band_.planes(storage, 2 * planes), next = last.from_row(planes);
  const Planes both = last;
  Team team(runtime, points());
  const WorkerPlanes scratch(team.size(), 1, size_t{1} * columns_ * kLanes);
  const auto update = [&](int iteration, size_t strip, Lanes* values) DCRF_FLATTEN {
    const size_t cell = band_[strip].cell, place = band_[strip].place;
    const Member* member = members(strip);
    const int count = member_counts_[strip], lanes = band_[strip].count;
    if (iteration > 0) listen(strip, last, mus, values);
    Packet best = all(kLowest), total = all(1e-30f);
    for (int m = 0; m < count; ++m) {
      const Packet own = load_first(unary[member[m].column] + cell, lanes);
      values[m].set(pselect(pcmp_lt(all(0), member[m].is_free.get()),
                            iteration > 0 ? padd(own, values[m].get()) : own, all(kLowest)));
      best = pmax(best, values[m].get());
    }
    if (iteration == iterations_) {
      for (int c = 0, m = 0; c < columns_; ++c) {
        Packet own = load_first(unary[c] + cell, lanes);
        if (m < count && member[m].column == c)
          own = pselect(pcmp_lt(all(0), member[m].is_free.get()), values[m].get(), own), ++m;
        store_first(logits[c] + cell, own, lanes);
      }
      return;
    }
    for (int m = 0; m < count; ++m) {
      values[m].set(pmul(exp_below_88(psub(values[m].get(), best)), member[m].is_free.get()));
      total = padd(total, values[m].get());
    }
    Packet excess = all(0);
    total = pdiv(all(1), total);
    for (int m = 0; m < count; ++m) {
      const Packet q = pmul(values[m].get(), total);
      if (history) store(history + ((iteration * band_.size() + strip) * columns_ + m) * kLanes, q);
      excess = member[m].column ? padd(excess, q) : psub(excess, q);
      store(next[planes > 1 ? member[m].column : 0] + place, columns_ == 2 ? excess : q);
    }
  };
  for (int iteration = 0;; ++iteration, std::swap(last, next)) {
    band_.share_out(team, [&](size_t first, size_t end, size_t, int worker) {
      if (iteration == 0) band_.clear(both, 2 * planes, first, end);
      for (size_t strip = first; strip < end; ++strip)
        update(iteration, strip, reinterpret_cast<Lanes*>(scratch[worker][0]));
    });
    if (iteration == iterations_) return;
  }
}

// As in backward.cpp. `given` has a plane for each term and column: the later gradient over the
// term's totals, since the transpose of a mean divides first.
DCRF_FLATTEN void NeighbourField::step_back(size_t strip, ConstPlanes given,
                                            const Compatibilities& mus, const float* q,
                                            Lanes* gradient, double* mu_gradients) const {
  const Member* member = members(strip);
  const int count = member_counts_[strip];
  Packet mean = all(0);
  for (int m = 0; m < count; ++m) {
    const int c = member[m].column;
    const Packet own = load(q + m * kLanes);
    Packet pull = all(0);
    const auto add = [&](int term, const Packet& filtered) {
      mu_gradients[term * columns_ + c] -= Eigen::internal::predux(pmul(filtered, own));
      pull = pmadd(all(-mus[term][c]), filtered, pull);
    };
    for (const Stencil& stencil : stencils_) {
      const auto sums = [&](int term) {
        return sum<1>(stencil, strip, {given[term * columns_ + c]})[0];
      };
      if (stencil.coloured >= 0) add(stencil.coloured, sums(stencil.coloured).coloured);
      if (stencil.plain >= 0) add(stencil.plain, sums(stencil.plain).plain);
    }
    gradient[m].set(pull);
    mean = pmadd(own, pull, mean);
  }
  for (int m = 0; m < count; ++m)
    gradient[m].set(pmul(load(q + m * kLanes), psub(gradient[m].get(), mean)));
}

void NeighbourField::backward(const Compatibilities& mus, const float* history, Planes gradient,
                              double* mu_gradients, Runtime runtime) const {
  const size_t planes = size_t{1} * terms_ * columns_;
  Buffer<float> storage;
  Planes last = band_.planes(storage, 2 * planes), next = last.from_row(planes);
  const Planes both = last;
  Team team(runtime, points());
  const WorkerPlanes scratch(team.size(), 1, size_t{1} * columns_ * kLanes);
  std::vector<double> sums(band_.tasks() * planes);  // By task, so that threads change no bit.
  for (int step = iterations_; step >= 0; --step, std::swap(last, next)) {
    band_.share_out(team, [&](size_t first, size_t end, size_t task, int worker) {
      if (step == iterations_) band_.clear(both, 2 * planes, first, end);
      Lanes* found = reinterpret_cast<Lanes*>(scratch[worker][0]);
      for (size_t strip = first; strip < end; ++strip) {
        const float* q = history + (step * band_.size() + strip) * columns_ * kLanes;
        if (step < iterations_) step_back(strip, last, mus, q, found, &sums[task * planes]);
        const auto [cell, place, lanes] = band_[strip];
        for (int m = 0; m < member_counts_[strip]; ++m) {
          const Member& member = members(strip)[m];
          float* total = gradient[member.column] + cell;
          Packet own = found[m].get();
          if (step == iterations_) own = pmul(load_first(total, lanes), member.is_free.get());
          if (step < iterations_) store_first(total, padd(load_first(total, lanes), own), lanes);
          for (int term = 0; step > 0 && term < terms_; ++term) {
            store(next[term * columns_ + member.column] + place,
                  pmul(own, load(per_total(strip, term))));
          }
        }
      }
    });
  }
  std::fill_n(mu_gradients, planes, 0.0);
  for (size_t i = 0; i < sums.size(); ++i) mu_gradients[i % planes] += sums[i];
}

}  // namespace dcrf
