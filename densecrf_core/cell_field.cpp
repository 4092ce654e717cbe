#include "cell_field.hpp"

#include <deque>

#include "mean_field.hpp"

namespace dcrf {
namespace {

Features features_of(const CellTerm& term, const CellRequest& request, ConstPlanes colours) {
  Features features;
  features.axes = request.axes, features.origin = request.origin;
  features.widths.assign(term.widths.rbegin(), term.widths.rbegin() + request.axes);
  if (!term.has_colour) return features;
  features.widths.insert(features.widths.end(), request.model.colour_widths.begin(),
                         request.model.colour_widths.end());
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

// Neighbours have the limit of a lattice, which pooled features can pass only at tiny widths.
void check_widths(const CellRequest& request, Shape shape, const std::uint8_t* open,
                  ConstPlanes colours) {
  for (const CellTerm& term : request.model.terms) {
    Features features = features_of(term, request, colours);
    if (*std::min_element(features.widths.begin(), features.widths.end()) > 0.1f) continue;
    Team alone({}, 0);
    features.find_bounds(Tiling(shape, open), alone);
  }
}

void infer_on_lattices(const CellScores& scores, const CellRequest& request,
                       const std::uint8_t* open, const Compatibilities& mus, ConstPlanes colours,
                       ConstPlanes unary, Planes logits, Runtime runtime) {
  const Tiling band(scores.cells.shape, open);
  std::deque<Lattice> lattices;
  std::vector<Term> terms;
  for (const CellTerm& term : request.model.terms) {
    lattices.emplace_back(band, features_of(term, request, colours), request.normalization,
                          runtime);
    terms.push_back({&lattices.back(), mus[terms.size()]});
  }
  const Scores own(band, scores.columns(),
                   array_source(unary.data, scores.cells.shape, ScoreKind::kLogits, {}), false,
                   runtime);
  InferenceRequest inference;
  inference.iterations = terms.empty() ? 0 : request.model.iterations;
  inference.logits = logits, inference.may_shift = true;
  infer(own, terms, inference, runtime);
}

void write_confidence(const std::uint8_t* open, ConstPlanes logits, int columns,
                      float* confidence) {
  for (size_t cell = 0; cell < logits.stride; ++cell) {
    if (!open[cell]) continue;
    float best = kLowest, total = 0;
    for (int c = 0; c < columns; ++c) best = std::max(best, logits[c][cell]);
    for (int c = 0; c < columns; ++c) total += std::exp(logits[c][cell] - best);
    confidence[cell] = 1 / total;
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

  const size_t count = std::accumulate(open.begin(), open.end(), size_t{0});
  if (count > 0) {
    pool_cells(image, open.data(), colours.data, runtime);
    Compatibilities mus;
    bool mix = false;
    for (const CellTerm& term : request.model.terms)
      mix |= mus.emplace_back(for_columns(term.mu, scores)).size() > size_t{1} * columns;
    if (request.model.neighbours > 0) {
      check_widths(request, cells.shape, open.data(), colours);
      NeighbourField(request.model, cells.shape, open.data(), colours, unary, columns, mix, runtime)
          .infer(unary, mus, logits, nullptr, runtime);
    } else {
      infer_on_lattices(scores, request, open.data(), mus, colours, unary, logits, runtime);
    }
    if (request.confidence) write_confidence(open.data(), logits, columns, request.confidence);
  }
  return_to_points(image, scores,
                   {colours.data, request.tolerances.data(), request.smoothing, open.data(), unary,
                    logits, request.labels, request.marginals},
                   runtime);
  return count * columns;
}

}  // namespace dcrf
