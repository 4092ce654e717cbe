#include "cell_field.hpp"

#include <optional>

#include "mean_field.hpp"

namespace dcrf {
namespace {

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
    std::vector<std::optional<Lattice>> lattices(request.terms.size());
    std::vector<Term> terms;
    for (const CellTerm& term : request.terms) {
      const Lattice& lattice = lattices[terms.size()].emplace(
          band, features_of(term, request, colours), request.normalization, runtime);
      terms.push_back({&lattice, for_columns(term.mu, scores)});
    }
    InferenceRequest inference;
    inference.iterations = terms.empty() ? 0 : request.iterations;
    inference.logits = logits;
    infer(Scores(band, columns, array_source(unary.data, cells.shape, ScoreKind::kLogits, {}),
                 false, runtime),
          terms, inference, runtime);
    if (request.confidence) write_confidence(band, logits, columns, request.confidence);
  }
  return_to_points(image, scores,
                   {colours.data, request.tolerances.data(), request.smoothing, open.data(), unary,
                    logits, request.labels, request.marginals},
                   runtime);
  return band.size() * columns;
}

}  // namespace dcrf
