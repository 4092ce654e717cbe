#include "cells.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace dcrf {
namespace {

using std::size_t;
constexpr int kMostNeighbours = 27;
constexpr int kRowsPerTask = 4;
// Far from every other colour, but within what a lattice resolves.
constexpr float kFarthestFeature = 1e5f;

struct Cells {
  explicit Cells(const CellImage& of) : image(of) {
    for (int axis : {0, 1, 2}) shape[axis] = (of.shape[axis] - 1) / of.steps[axis] + 1;
    rows = static_cast<size_t>(shape[0]) * shape[1];
    size = rows * shape[2];
    points = static_cast<size_t>(of.shape[0]) * of.shape[1] * of.shape[2];
  }

  // Calls row(z, y, worker) for each row of cells.
  template <class Row>
  void each_row(Team& team, const Row& row) const {
    team.run((rows + kRowsPerTask - 1) / kRowsPerTask, [&](size_t task, int worker) {
      for (size_t i = task * kRowsPerTask; i < std::min(rows, (task + 1) * kRowsPerTask); ++i) {
        row(static_cast<int>(i / shape[1]), static_cast<int>(i % shape[1]), worker);
      }
    });
  }

  // Calls line(dz, dy, first point) for each line of points in a row of cells.
  template <class Line>
  void each_line(int z, int y, const Line& line) const {
    const int top = z * image.steps[0], front = y * image.steps[1];
    for (int dz = 0; dz < std::min(image.steps[0], image.shape[0] - top); ++dz) {
      for (int dy = 0; dy < std::min(image.steps[1], image.shape[1] - front); ++dy) {
        line(dz, dy,
             (static_cast<size_t>(top + dz) * image.shape[1] + front + dy) * image.shape[2]);
      }
    }
  }

  size_t index(int z, int y, int x) const {
    return (static_cast<size_t>(z) * shape[1] + y) * shape[2] + x;
  }
  bool takes_part(size_t point) const { return !image.mask || image.mask[point]; }

  const CellImage& image;
  std::array<int, 3> shape;
  size_t rows, size, points;
};

template <class Pixel>
const Pixel* channel_of(const CellImage& image, int channel, size_t point) {
  return static_cast<const Pixel*>(image.channels) + channel * image.channel_stride +
         static_cast<std::ptrdiff_t>(point) * image.point_stride;
}

template <class Pixel>
void pool(const Cells& cells, float* features, std::uint8_t* occupied, Team& team) {
  const CellImage& image = cells.image;
  const int width = image.shape[2], across = cells.shape[2], step = image.steps[2];
  std::vector<std::vector<float>> scratch(team.size());
  cells.each_row(team, [&](int z, int y, int worker) {
    scratch[worker].resize(static_cast<size_t>(across) * (step + 2));
    float *columns = scratch[worker].data(), *shares = columns + across * step;
    float* means = shares + across;
    const auto sum_cells = [&](float* sums, const auto& value) {
      std::fill_n(columns, across * step, 0.0f);
      cells.each_line(z, y, [&](int, int, size_t first) {
        if (image.mask) {
          for (int x = 0; x < width; ++x) columns[x] += image.mask[first + x] ? value(first, x) : 0;
        } else {
          for (int x = 0; x < width; ++x) columns[x] += value(first, x);
        }
      });
      std::fill_n(sums, across, 0.0f);
      for (int dx = 0; dx < step; ++dx) {
        for (int x = 0; x < across; ++x) sums[x] += columns[x * step + dx];
      }
    };
    const size_t start = cells.index(z, y, 0);
    sum_cells(shares, [](size_t, int) { return 1.0f; });
    for (int x = 0; x < across; ++x) {
      occupied[start + x] = shares[x] > 0;
      shares[x] = 1 / std::max(shares[x], 1.0f);
    }
    const auto feature = [&](int f) { return features + f * cells.size + start; };
    for (int f = 0; f < image.feature_count; ++f) std::fill_n(feature(f), across, 0.0f);
    for (int c = 0; c < image.channel_count; ++c) {
      const Pixel* channel = channel_of<Pixel>(image, c, 0);
      const std::ptrdiff_t stride = image.point_stride;
      sum_cells(means, [=](size_t first, int x) -> float {
        return channel[static_cast<std::ptrdiff_t>(first + x) * stride];
      });
      for (int f = 0; f < image.feature_count; ++f) {
        const float factor = image.matrix[f * image.channel_count + c];
        float* row = feature(f);
        for (int x = 0; x < across; ++x) row[x] += factor * (means[x] * shares[x]);
      }
    }
    for (int f = 0; f < image.feature_count; ++f) {
      float* row = feature(f);
      for (int x = 0; x < across; ++x)
        row[x] = std::clamp(row[x], -kFarthestFeature, kFarthestFeature);
    }
  });
}

// The occupied cells around one cell, and their weights for each of its points.
template <class Pixel>
class Neighbourhood {
 public:
  Neighbourhood(const Cells& cells, const SpreadRequest& request)
      : cells_(cells), request_(request) {
    for (int axis : {0, 1, 2}) {
      const int step = cells.image.steps[axis];
      const float width = request.widths[axis];
      reach_[axis] = width > 0 && cells.shape[axis] > 1;
      for (int offset = 0; offset < step; ++offset) {
        for (int side : {-1, 0, 1}) {
          const float distance = (offset + 0.5f) / step - 0.5f - side;
          // Within a narrow width the point's own cell must still count.
          const float near = std::exp(-distance * distance / (2 * width * width + 1e-12f));
          nearness_[axis].push_back(side ? near : std::max(near, 1e-6f));
        }
      }
    }
  }

  void gather(int z, int y, int x) {
    count = 0;
    for (int k = std::max(z - reach_[0], 0); k <= std::min(z + reach_[0], cells_.shape[0] - 1);
         ++k) {
      for (int j = std::max(y - reach_[1], 0); j <= std::min(y + reach_[1], cells_.shape[1] - 1);
           ++j) {
        for (int i = std::max(x - reach_[2], 0); i <= std::min(x + reach_[2], cells_.shape[2] - 1);
             ++i) {
          if (!request_.occupied[cells_.index(k, j, i)]) continue;
          sides_[count] = {k - z + 1, j - y + 1, i - x + 1};
          cell[count++] = cells_.index(k, j, i);
        }
      }
    }
  }

  // Marks the cells of a row around which every occupied cell has the same best label.
  void find_unanimous(int z, int y, const std::uint16_t* best,
                      std::vector<std::uint8_t>& same) const {
    const int across = cells_.shape[2];
    const std::uint16_t* own = best + cells_.index(z, y, 0);
    same.assign(across, 1);
    std::uint8_t* __restrict agrees = same.data();
    for (int k = std::max(z - reach_[0], 0); k <= std::min(z + reach_[0], cells_.shape[0] - 1);
         ++k) {
      for (int j = std::max(y - reach_[1], 0); j <= std::min(y + reach_[1], cells_.shape[1] - 1);
           ++j) {
        const std::uint16_t* other = best + cells_.index(k, j, 0);
        for (int side = -reach_[2]; side <= reach_[2]; ++side) {
          for (int x = side < 0; x < across - (side > 0); ++x)
            agrees[x] &= own[x] == other[x + side];
        }
      }
    }
  }

  // Sets `weight`, which sums to one, for the point at this offset in the gathered cell.
  void weigh(size_t point, int dz, int dy, int dx) {
    const CellImage& image = cells_.image;
    float distance[kMostNeighbours] = {};
    for (int f = 0; f < image.feature_count; ++f) {
      float own = 0;
      for (int c = 0; c < image.channel_count; ++c) {
        own += image.matrix[f * image.channel_count + c] * *channel_of<Pixel>(image, c, point);
      }
      const float *feature = request_.features + f * cells_.size,
                  scale = 1 / request_.tolerances[f];
      for (int n = 0; n < count; ++n) {
        const float difference = (own - feature[cell[n]]) * scale;
        distance[n] += difference * difference;
      }
    }
    float total = 0;
    for (int n = 0; n < count; ++n) {
      const float near = nearness_[0][3 * dz + sides_[n][0]] * nearness_[1][3 * dy + sides_[n][1]] *
                         nearness_[2][3 * dx + sides_[n][2]];
      total += weight[n] = near / (1 + std::min(distance[n], 1e12f));
    }
    for (int n = 0; n < count; ++n) weight[n] /= total;
  }

  float mean(const float* values) const {
    float sum = 0;
    for (int n = 0; n < count; ++n) sum += weight[n] * values[cell[n]];
    return sum;
  }

  int count = 0;
  size_t cell[kMostNeighbours];
  float weight[kMostNeighbours];

 private:
  const Cells& cells_;
  const SpreadRequest& request_;
  std::array<int, 3> reach_, sides_[kMostNeighbours];
  std::array<std::vector<float>, 3> nearness_;  // [axis][3 * offset + side]
};

template <class Pixel>
void spread(const Cells& cells, const SpreadRequest& request, Team& team) {
  const CellImage& image = cells.image;
  const std::uint16_t* best = request.best;
  cells.each_row(team, [&](int z, int y, int worker) {
    team.checkpoint(worker);
    Neighbourhood<Pixel> around(cells, request);
    std::vector<std::uint8_t> unanimous(cells.shape[2]);
    if (request.point_labels) around.find_unanimous(z, y, best, unanimous);
    std::vector<int> rivals;
    const auto strength = [&](int label) {
      if (request.marginals) return around.mean(request.marginals + label * cells.size);
      float votes = 0;
      for (int n = 0; n < around.count; ++n) {
        const size_t cell = around.cell[n];
        if (best[cell] == label) votes += around.weight[n] * request.confidence[cell];
      }
      return votes;
    };
    const auto find_rivals = [&] {
      rivals.clear();
      for (int n = 0; n < around.count; ++n) {
        const int label = best[around.cell[n]];
        if (std::find(rivals.begin(), rivals.end(), label) == rivals.end()) rivals.push_back(label);
      }
    };
    const auto winner = [&] {
      int leader = 0;
      float most = -1, rest = 1;
      const auto enter = [&](int label) {
        const float q = strength(label);
        if (q > most || (q == most && label < leader)) most = q, leader = label;
        rest -= q;
      };
      for (int label : rivals) enter(label);
      // A label that leads in no cell can still lead in their mean, if enough Q is left for it.
      for (int label = 0; request.marginals && rest + 1e-4f >= most && label < request.labels;
           ++label) {
        if (std::find(rivals.begin(), rivals.end(), label) == rivals.end()) enter(label);
      }
      return static_cast<std::uint16_t>(leader);
    };
    const int step = image.steps[2], width = image.shape[2];
    if (request.point_labels) {
      const std::uint16_t* own = best + cells.index(z, y, 0);
      cells.each_line(z, y, [&](int, int, size_t first) {
        for (int dx = 0; dx < step; ++dx) {
          for (int x = 0; x * step + dx < width; ++x)
            request.point_labels[first + x * step + dx] = own[x];
        }
        for (int x = 0; image.mask && x < width; ++x)
          request.point_labels[first + x] *= cells.takes_part(first + x);
      });
    }
    for (int x = 0; x < cells.shape[2]; ++x) {
      if (unanimous[x] || !request.occupied[cells.index(z, y, x)]) continue;
      around.gather(z, y, x);
      if (request.point_labels) find_rivals();
      cells.each_line(z, y, [&](int dz, int dy, size_t first) {
        for (int dx = 0; dx < std::min(step, width - x * step); ++dx) {
          const size_t point = first + x * step + dx;
          if (!cells.takes_part(point)) continue;
          around.weigh(point, dz, dy, dx);
          if (request.point_labels) request.point_labels[point] = winner();
          for (int label = 0; request.point_marginals && label < request.labels; ++label) {
            request.point_marginals[label * cells.points + point] = strength(label);
          }
        }
      });
    }
  });
}

}  // namespace

void pool_cells(const CellImage& image, float* features, std::uint8_t* occupied, Runtime runtime) {
  const Cells cells(image);
  Team team(runtime, cells.points);
  (image.channels_are_bytes ? pool<std::uint8_t> : pool<float>)(cells, features, occupied, team);
}

void spread_cells(const CellImage& image, const SpreadRequest& request, Runtime runtime) {
  const Cells cells(image);
  Team team(runtime, cells.points);
  (image.channels_are_bytes ? spread<std::uint8_t> : spread<float>)(cells, request, team);
}

}  // namespace dcrf
