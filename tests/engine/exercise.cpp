// Drives the whole core without Python, for the sanitizers and for other CPUs. It prints each
// result's fingerprint, and fails if a thread count changes a bit or a failure is mishandled.
//
//   exercise [number of scenes]
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <random>

#include "balance.hpp"
#include "cell_field.hpp"
#include "energy.hpp"
#include "filter_bank.hpp"
#include "label_source.hpp"
#include "mean_field.hpp"
#include "outlines.hpp"
#include "raising.hpp"
#include "resampling.hpp"

using namespace dcrf;
using Floats = std::vector<float>;

namespace {

// The standard's distributions differ between libraries, but its engines do not.
Floats uniform(std::mt19937& random, size_t count, float scale) {
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random() % 65536) / 65536 * scale;
  return values;
}

Features features_of(int axes, float axis_width, const Floats& channels, size_t points,
                     float channel_width) {
  Features features;
  features.axes = axes;
  features.channels = channels.data();
  features.channel_stride = static_cast<std::ptrdiff_t>(points);
  features.point_stride = 1;
  features.widths.assign(axes, axis_width);
  features.widths.resize(axes + channels.size() / points, channel_width);
  return features;
}

Work least_work = {1, 1};

// Measures a prediction, takes it to cells, and brings it back with its own logits as messages.
Floats through_cells(const Shape& shape, const std::uint8_t* mask, const Floats& channels,
                     const ScoreArray& array, int labels, int seed, Runtime runtime) {
  Prediction prediction;
  prediction.shape = shape, prediction.mask = mask, prediction.margin = 2;
  prediction.bias.assign(labels, 0);
  std::vector<std::uint16_t> winners(prediction.points());
  array.find_winners(prediction.bias, mask, winners.data(), runtime);
  for (size_t i = 0; seed % 2 && i < winners.size(); ++i) {
    if (winners[i] != kNoLabel)
      winners[i] = static_cast<std::uint16_t>(i * labels / winners.size());
  }
  prediction.winners = winners.data();
  if (seed % 2 == 0) prediction.scores = &array;

  const Floats matrix = {1, 0.5f}, tolerances = {0.3f, 0.3f};
  const Shape steps = {1 + seed % 3, 1 + (seed + 1) % 3, 1 + (seed + 2) % 3};
  const CellImage image{shape, steps, {channels.data(), false, 1, 0, 1}, mask, matrix.data(), 2};
  const Outlines outlines = trace_outlines(prediction, image.channels, {1, 1, 1}, 300, runtime);

  Latitude latitude;
  latitude.bar = 8, latitude.ease = 1.5f, latitude.slack = {1.5f, 2.5f, 2.5f};
  if (seed % 3 != 1) latitude.spread = latitude.apart = {1.5f, 3, 3};
  CellScores scores(prediction, steps, latitude);
  const size_t cells = scores.cells.size, points = prediction.points();
  Floats features(2 * cells), unary(scores.columns() * cells), results(labels * points);
  std::vector<std::uint8_t> open(cells);
  pool_cells(image, nullptr, features.data(), runtime);
  scores.fill({unary.data(), cells}, open.data(), runtime);
  Floats logits = unary;
  for (float& logit : logits) logit += std::max(logit, -4.0f);
  std::vector<std::uint16_t> decided = winners;
  const WayBack request{features.data(), tolerances.data(),       {1, 1, 1},
                        open.data(),     {unary.data(), cells},   {logits.data(), cells},
                        decided.data(),  {results.data(), points}};
  return_to_points(image, scores, request, runtime);
  CellRequest whole;
  whole.latitude = latitude, whole.axes = 3, whole.smoothing = {1, 1, 1};
  whole.tolerances = tolerances;
  whole.model = {{{{1, 1, 1}, false, {-1}}, {{3, 3, 3}, true, {-2}}, {{3, 3, 3}, false, {1}}},
                 tolerances,
                 2,
                 seed % 4 == 1 ? 0 : 40};
  results.resize(2 * labels * points);
  whole.labels = decided.data(), whole.marginals = {&results[labels * points], points};
  solve_on_cells(image, prediction, whole, runtime);

  whole.model.neighbours = 24;
  const NeighbourField field(whole.model, scores.cells.shape, open.data(), {features.data(), cells},
                             {unary.data(), cells}, scores.columns(), false, runtime);
  const Compatibilities mus(3, Floats(scores.columns(), -1));
  Floats history(field.history_size()), gradient(unary.size(), 1);
  std::vector<double> for_mus(3 * scores.columns());
  field.infer({unary.data(), cells}, mus, {logits.data(), cells}, history.data(), runtime);
  std::fill_n(gradient.begin(), gradient.size() / 2, 3.0f);
  field.backward(mus, history.data(), {gradient.data(), cells}, for_mus.data(), runtime);
  results.insert(results.end(), gradient.begin(), gradient.end());
  results.insert(results.end(), for_mus.begin(), for_mus.end());

  Balance balance(1);
  double variance = 0, axis = 1;
  float scales[kMostComponents] = {};
  balance.sample(image, {1, 1, 1}, outlines.points.data(), outlines.points.size());
  if (balance.find_covariance(&variance)) balance.find_matrix(&variance, &axis, 2, scales);
  results.insert(results.end(), {scales[0], static_cast<float>(outlines.slope)});
  for (double contrast : outlines.contrasts) results.push_back(static_cast<float>(contrast));
  return results;
}

// The loss's gradient for two images at another size, its way back, and raised labels.
Floats through_training(const Shape& shape, Floats values, int labels, int seed, Runtime runtime) {
  const size_t points = values.size() / labels;
  values.resize(2 * values.size(), 0.5f);
  const Planes planes{values.data(), points};
  Shape other;
  const double step = std::array{2.0, 1.0, 3.3, 0.8}[seed % 4];
  SamplePositions places;
  for (int axis : {0, 1, 2}) {
    other[axis] = std::max(1, static_cast<int>(shape[axis] / step));
    for (int i = 0; i < other[axis]; ++i) places[axis].push_back((i + 0.5) * step - 0.5);
  }
  const Resampling there(shape, places, false), back(shape, places, true);
  Floats gradients(2 * labels * there.outputs());
  const Floats flat(2 * points, 0.5f);
  double sums[2];
  find_energies(Tiling(other, nullptr),
                {&there,
                 &there,
                 2,
                 1,
                 labels,
                 {3, 3, 0.3f},
                 flat.data(),
                 seed % 2 ? flat.data() : nullptr,
                 values.data(),
                 gradients.data(),
                 sums},
                runtime);
  back.apply({gradients.data(), there.outputs()}, 2 * labels, 2, seed % 3 == 1, planes, runtime);
  raise_labels(planes, labels, std::vector<std::uint16_t>(points).data(), points, runtime);
  return values;
}

// Every result for one scene. Its choices cycle at different rates, so that they mix.
std::vector<Floats> run_scene(int seed, Runtime runtime) {
  const Shape shapes[] = {{1, 1, 1}, {1, 131, 150}, {1, 3, 65}, {17, 29, 41}, {1, 1, 19001}};
  const Shape shape = shapes[seed % 5];
  const int labels = std::array{1, 2, 7, 11, 16, 21, 35}[seed % 7], iterations = 4;
  const int bands = std::array{3, 1, 17}[seed % 3];
  const size_t points = size_t{1} * shape[0] * shape[1] * shape[2];
  std::mt19937 random(seed);

  std::vector<std::uint8_t> mask(points);
  for (auto& inside : mask) inside = random() % 16 > 0;
  const Tiling tiling(shape, seed % 4 == 3 ? mask.data() : nullptr);
  Floats image = uniform(random, bands * points, 1);
  // In many bands random points never meet, and their feature gradient would be rounding alone.
  for (size_t i = 1; bands > 3 && i < image.size(); ++i) {
    if (i % points % 2) image[i] = 0.9f * image[i - 1] + 0.1f * image[i];
  }
  const auto normalization = static_cast<Normalization>(1 + seed / 2 % 3);
  const Lattice spatial(tiling, features_of(shape[0] > 1 ? 3 : 2, 1.5f, {}, points, 1),
                        normalization, runtime);
  const Lattice bilateral(tiling, features_of(2, 20, image, points, 0.3f),
                          Normalization::kSymmetric, runtime);
  std::vector<Term> terms = {{&spatial, Floats(labels, -6)}, {&bilateral, Floats(labels, -3)}};
  if (seed % 4 == 2) terms[1].mu = uniform(random, size_t{1} * labels * labels, 1);

  Floats coarse = uniform(random, labels * 66, 4);
  for (size_t i = 0; i < coarse.size(); ++i)
    coarse[i] = 3 * coarse[i] - static_cast<float>(i / 66 * 2);
  SamplePositions positions;
  for (int axis : {0, 1, 2}) {
    const double last = std::array{1, 2, 10}[axis];
    for (int i = 0; i < shape[axis]; ++i) positions[axis].push_back(i * last / shape[axis]);
  }
  std::vector<std::int32_t> hard(points);
  for (size_t i = 0; i < points; ++i) hard[i] = static_cast<std::int32_t>(i / 50 % 3) - 1;
  const Scores scores(tiling, labels,
                      seed % 6 == 4
                          ? label_source(hard.data(), shape, labels, 0.7)
                          : array_source(coarse.data(), {2, 3, 11}, ScoreKind::kLogits, positions),
                      seed % 2, runtime);

  const size_t size = labels * points;
  Floats marginals(size), logits(size), history(iterations * size), confidence(points);
  std::vector<std::uint16_t> best(points);
  InferenceRequest skipping, full;
  skipping.iterations = full.iterations = iterations;
  skipping.marginals = {marginals.data(), points};
  skipping.labels = best.data();
  skipping.confidence = confidence.data();
  const Work work = infer(scores, terms, skipping, runtime);
  least_work = {std::min(least_work.points, work.points), std::min(least_work.values, work.values)};
  InferenceRequest only_labels;
  only_labels.iterations = iterations;
  only_labels.labels = best.data();
  infer(scores, terms, only_labels, runtime);
  full.logits = {logits.data(), points};
  full.history = {history.data(), points};
  infer(scores, terms, full, runtime);

  Floats scores_gradient(size), transposed(size), features(bilateral.features.count() * points);
  std::vector<double> mu(terms.size() * labels * labels);
  const ConstPlanes upstream{marginals.data(), points};
  backward(
      tiling, terms,
      {labels, iterations, full.history, upstream, {scores_gradient.data(), points}, mu.data(), {}},
      runtime);
  filter(bilateral, upstream, labels, Direction::kTransposed, {transposed.data(), points}, runtime);
  feature_gradient(bilateral, full.logits, upstream, 1, {features.data(), points}, runtime);

  std::printf("%zu %zu", spatial.vertices, bilateral.vertices);
  return {marginals,
          logits,
          confidence,
          scores_gradient,
          {mu.begin(), mu.end()},
          transposed,
          features,
          through_training(shape, marginals, labels, seed, runtime),
          through_cells(shape, seed % 4 == 3 ? mask.data() : nullptr, image,
                        {coarse.data(), {2, 3, 11}, ScoreKind::kLogits, positions}, labels, seed,
                        runtime)};
}

template <class Error, class Call>
bool throws(Call call) {
  try {
    call();
  } catch (const Error&) {
    return true;
  }
  return false;
}

bool failures_unwind() {
  const Tiling tiling({1, 200, 200}, nullptr);
  Floats logits(2 * tiling.array_size()), marginals(logits.size());
  const auto read = [&] {
    return Scores(tiling, 2, array_source(logits.data(), {1, 200, 200}, ScoreKind::kLogits, {}),
                  true, {3, nullptr});
  };
  const Scores scores = read();
  const Lattice lattice(tiling, features_of(2, 3, {}, 1, 1), Normalization::kNone, {3, nullptr});
  InferenceRequest endless;
  endless.iterations = std::numeric_limits<int>::max();
  endless.marginals = {marginals.data(), tiling.array_size()};
  logits.back() = std::numeric_limits<float>::quiet_NaN();
  return throws<BadScores>(read) && throws<Interrupted>([&] {
           infer(scores, {{&lattice, {-1, -1}}}, endless, {3, [] { return true; }});
         });
}

}  // namespace

int main(int count, char** arguments) {
  const int scenes = count > 1 ? std::atoi(arguments[1]) : 60;
  for (int seed = 0; seed < scenes; ++seed) {
    const std::vector<Floats> results = run_scene(seed, {1, nullptr});
    std::printf(" ");
    if (results != run_scene(seed, {3, nullptr})) {
      std::fprintf(stderr, "scene %d depends on the thread count\n", seed);
      return 1;
    }
    for (const Floats& result : results) {
      double sum = 0;
      for (size_t i = 0; i < result.size(); ++i) sum += (1.0 + i % 7) * result[i] * result[i];
      std::printf(" %.9g", sum);
    }
    std::printf("\n");
  }
  if (scenes >= 7 && (least_work.points > 0.9 || least_work.values > 0.5)) {
    std::fprintf(stderr, "no scene lets points sleep and labels rest\n");
    return 1;
  }
  if (failures_unwind()) return 0;
  std::fprintf(stderr, "a failure did not reach the caller\n");
  return 1;
}
