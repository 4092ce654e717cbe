#include "cell_field.hpp"

#include <deque>
#include <optional>

#include "filter_bank.hpp"
#include "mean_field.hpp"
#include "softmax.hpp"

namespace dcrf {
namespace {

constexpr size_t kMostValuesForSides = 1 << 19;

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

// Some of the terms, with their lattices.
struct Side {
  void build(const Tiling& band, const CellScores& scores, const CellRequest& request,
             ConstPlanes colours, Runtime runtime) {
    for (const CellTerm* term : given) {
      lattices.emplace_back(band, features_of(*term, request, colours), request.normalization,
                            runtime);
      terms.push_back({&lattices.back(), for_columns(term->mu, scores)});
    }
  }

  std::vector<const CellTerm*> given;
  std::deque<Lattice> lattices;
  std::vector<Term> terms;
};

// Mean field with one thread for the bilateral term and one for the others. A band is too small to
// share out by tiles: the cores would spend their time passing its lattices to and fro. Here they
// pass only their messages, once an iteration, and each takes the softmax itself.
class TwoSidedField {
 public:
  TwoSidedField(const Tiling& band, int columns, ConstPlanes unary, Runtime runtime)
      : tiles_(band.tiles()),
        columns_(columns),
        unary_(unary),
        team_({std::min(runtime.threads, 2), runtime.interrupted}, kCostOfSide * band.size()),
        inner_{std::max(runtime.threads / 2, 1), nullptr},
        points_(band.padded_size()),
        planes_(5, columns, points_) {}

  template <class Build>
  void run(const Side (&sides)[2], const Build& build, int iterations, Planes logits) {
    for (int iteration = 0; iteration < iterations; ++iteration) {
      // A lone thread takes the softmax once for both sides.
      team_.run(team_.size(), [&](size_t first, int) {
        const size_t end = team_.size() == 1 ? 2 : first + 1;
        for (size_t i = first; iteration == 0 && i < end; ++i) {
          build(i, inner_);
          filters_[i].emplace(sides[i].terms, columns_, inner_, points_);
        }
        splat(first, end, iteration);
        for (size_t i = first; i < end; ++i) slice(i, iteration);
      });
    }
    for (const Tile& tile : tiles_) {
      for (int c = 0; c < columns_; ++c) {
        float sum[kTilePoints];
        add_sides(iterations - 1, c, tile.offset, tile.padded_size, sum);
        tile.scatter(sum, logits[c]);
      }
    }
  }

 private:
  static constexpr size_t kCostOfSide = 8;  // As of so many times its points in other jobs.

  struct Filter {
    Filter(const std::vector<Term>& terms, int columns, Runtime runtime, size_t points)
        : team(runtime, points),
          bank(lattices_of(terms), columns, team),
          gains(gains_of(terms, columns)),
          room(team.size(), columns, kTilePoints) {}

    Team team;
    FilterBank bank;
    std::vector<std::vector<float>> gains;
    WorkerPlanes room;
  };

  // What a side has said in an iteration, in tile order. The second's includes the unary term.
  Planes said(size_t side, int iteration) const { return planes_[2 * (iteration % 2) + side]; }

  void add_sides(int iteration, int column, size_t first, int count, float* __restrict sum) const {
    const float *one = said(0, iteration)[column] + first,
                *other = said(1, iteration)[column] + first;
    for (int p = 0; p < count; ++p) sum[p] = one[p] + other[p];
  }

  void splat(size_t first, size_t end, int iteration) {
    filters_[first]->team.run(tiles_.size(), [&](size_t t, int worker) {
      const Tile& tile = tiles_[t];
      const Planes q = filters_[first]->room[worker];
      if (iteration == 0) tile.gather(unary_, columns_, q);
      for (int c = 0; c < columns_; ++c) {
        if (iteration > 0) add_sides(iteration - 1, c, tile.offset, tile.padded_size, q[c]);
        if (iteration == 0 && end == 2)
          std::copy_n(q[c], tile.padded_size, planes_[4][c] + tile.offset);
      }
      for (int p = 0; p < tile.padded_size; p += kChunk) {
        float shift[kChunk], total[kChunk];
        softmax(q.from_point(p), columns_, q.from_point(p), shift, total);
      }
      for (size_t i = first; i < end; ++i) filters_[i]->bank.splat(t, q);
    });
  }

  void slice(size_t side, int iteration) {
    Filter& filter = *filters_[side];
    filter.bank.blur();
    filter.team.run(tiles_.size(), [&](size_t t, int worker) {
      const Tile& tile = tiles_[t];
      const Planes out = said(side, iteration).from_point(tile.offset);
      std::vector<Tap> taps;
      for (const std::vector<float>& gains : filter.gains) {
        taps.emplace_back(filter.bank.read(t, taps.size(), worker)).gains = gains.data();
      }
      for (int c = 0; c < columns_; ++c) {
        if (side == 0) std::fill_n(out[c], tile.padded_size, 0.0f);
        if (side == 1) std::copy_n(planes_[4][c] + tile.offset, tile.padded_size, out[c]);
      }
      for (int p = 0; p < tile.padded_size; p += kChunk)
        dcrf::slice(tile, Batch::chunk(p), taps, out.from_point(p));
    });
  }

  const std::vector<Tile>& tiles_;
  int columns_;
  ConstPlanes unary_;
  Team team_;
  Runtime inner_;
  size_t points_;
  WorkerPlanes planes_;               // Two for each side, and the unary term.
  std::optional<Filter> filters_[2];  // Their teams restore a floating-point mode before `team_`.
};

void infer_on_band(const Tiling& band, const CellScores& scores, const CellRequest& request,
                   ConstPlanes colours, ConstPlanes unary, Planes logits, Runtime runtime) {
  const int columns = scores.columns();
  bool has_sides = band.size() * columns <= kMostValuesForSides && request.terms.size() > 1;
  for (const CellTerm& term : request.terms)
    has_sides &= term.mu.size() <= static_cast<size_t>(scores.prediction.labels());
  Side sides[2];
  for (const CellTerm& term : request.terms)
    sides[has_sides && !term.has_colour].given.push_back(&term);
  const auto build = [&](size_t i, Runtime own) {
    sides[i].build(band, scores, request, colours, own);
  };
  if (has_sides) {
    return TwoSidedField(band, columns, unary, runtime)
        .run(sides, build, request.iterations, logits);
  }
  build(0, runtime);
  InferenceRequest inference;
  inference.iterations = request.terms.empty() ? 0 : request.iterations;
  inference.logits = logits;
  infer(Scores(band, columns, array_source(unary.data, scores.cells.shape, ScoreKind::kLogits, {}),
               false, runtime),
        sides[0].terms, inference, runtime);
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
