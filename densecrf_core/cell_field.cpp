#include "cell_field.hpp"

#include <optional>

#include "mean_field.hpp"

namespace dcrf {
namespace {

constexpr size_t kSmallBand = 1 << 14;

Features features_of(const CellTerm& term, const CellRequest& request, ConstPlanes colours) {
  Features features;
  features.axes = request.axes, features.origin = request.origin;
  features.widths.assign(term.widths.rbegin(), term.widths.rbegin() + request.axes);
  if (!term.has_colour) return features;
  features.widths.insert(features.widths.end(), request.colour_widths.begin(),
                         request.colour_widths.end());
  features.channels = colours.data;
  features.channel_stride = static_cast<std::ptrdiff_t>(colours.stride), features.point_stride = 1;
  return features;
}

// The part of a compatibility that is for the labels of the columns.
std::vector<float> for_columns(const std::vector<float>& mu, const CellScores& scores) {
  const size_t labels = scores.prediction.labels();
  std::vector<float> own;
  for (size_t row : scores.first_labels()) {
    if (mu.size() <= labels) own.push_back(mu[row % mu.size()]);
    for (size_t i = 0; mu.size() > labels && i < scores.first_labels().size(); ++i) {
      own.push_back(mu[row * labels + scores.first_labels()[i]]);
    }
  }
  return own;
}

void infer_on_band(const Tiling& band, const CellScores& scores, const CellRequest& request,
                   ConstPlanes colours, ConstPlanes unary, Planes logits, Runtime runtime) {
  // A small lattice is built faster by one thread, so the bilateral one has its own.
  const bool is_small = band.size() < kSmallBand;
  std::vector<std::optional<Lattice>> lattices(request.terms.size());
  std::optional<Scores> own;
  Team({is_small ? std::min(runtime.threads, 2) : 1, nullptr}, band.size())
      .run(2, [&](size_t task, int) {
        const Runtime inner = is_small ? Runtime() : runtime;
        for (size_t i = 0; i < lattices.size(); ++i) {
          if (request.terms[i].has_colour != (task == 0)) continue;
          lattices[i].emplace(band, features_of(request.terms[i], request, colours),
                              request.normalization, inner);
        }
        if (task == 0) return;
        own.emplace(band, scores.columns(),
                    array_source(unary.data, scores.cells.shape, ScoreKind::kLogits, {}), false,
                    inner);
      });
  std::vector<Term> terms;
  for (size_t i = 0; i < lattices.size(); ++i) {
    terms.push_back({&*lattices[i], for_columns(request.terms[i].mu, scores)});
  }
  InferenceRequest inference;
  inference.iterations = terms.empty() ? 0 : request.iterations;
  inference.logits = logits, inference.may_shift = true;
  infer(*own, terms, inference, runtime);
}

void write_confidence(const Tiling& band, ConstPlanes logits, int columns, float* confidence) {
  for (const Tile& tile : band.tiles()) {
    tile.for_each_point([&](size_t, size_t cell) {
      float best = kLowest, total = 0;
      for (int c = 0; c < columns; ++c) best = std::max(best, logits[c][cell]);
      for (int c = 0; c < columns; ++c) total += std::exp(logits[c][cell] - best);
      confidence[cell] = 1 / total;
    });
  }
}

}  // namespace

size_t solve_on_cells(const CellImage& image, const Prediction& prediction,
                      const CellRequest& request, Runtime runtime) {
  CellScores scores(prediction, image.steps, request.latitude);
  const Cells& cells = scores.cells;
  const int columns = scores.columns();
  const Buffer<float> storage((2 * columns + image.feature_count) * cells.size);
  const Planes unary{storage.data(), cells.size}, logits = unary.from_row(columns);
  const Planes colours = logits.from_row(columns);
  const Buffer<std::uint8_t> open(cells.size);
  scores.fill(unary, open.data(), runtime);

  const Tiling band(cells.shape, open.data());
  if (band.size() > 0) {
    pool_cells(image, open.data(), colours.data, runtime);
    infer_on_band(band, scores, request, colours, unary, logits, runtime);
    if (request.confidence) write_confidence(band, logits, columns, request.confidence);
  }
  return_to_points(image, scores,
                   {colours.data, request.tolerances.data(), request.smoothing, open.data(), unary,
                    logits, request.labels, request.marginals},
                   runtime);
  return band.size() * columns;
}

}  // namespace dcrf
