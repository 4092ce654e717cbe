#include "stencil.hpp"

#include <cmath>

namespace dcrf {
namespace {

constexpr double kReach = 2.5;  // In widths.
constexpr double kQuarterTurn = 1.57079632679489662, kGaussianArea = 2.50662827463100050;

// By the number of axes: the part of a box that a ball fills, and two numbers with which
// scale * (-log(1 - u))^power is about the radius that holds the part u of a Gaussian.
struct Ball {
  double filling, scale, power;
};
constexpr Ball kBalls[] = {{1, 0, 0}, {1, 0.86, 0.8}, {0.785, 1.4142, 0.5}, {0.524, 1.8, 0.39}};

double squared_widths(Shape offset, const Radii& widths) {
  double sum = 0;
  for (int a : {0, 1, 2})
    sum += offset[a] ? 1.0 * offset[a] * offset[a] / widths[a] / widths[a] : 0;
  return sum;
}

std::vector<Neighbour> all_within(const Radii& widths, Shape reach) {
  std::vector<Neighbour> found;
  for (int z = -reach[0]; z <= reach[0]; ++z) {
    for (int y = -reach[1]; y <= reach[1]; ++y) {
      for (int x = -reach[2]; x <= reach[2]; ++x) {
        const auto distance = static_cast<float>(squared_widths({z, y, x}, widths));
        if (distance <= kReach * kReach) found.push_back({{z, y, x}, std::exp(-distance / 2)});
      }
    }
  }
  return found;
}

using Point = std::array<double, 3>;

// Points of a Gaussian in one quadrant or octant, whose directions fill it evenly.
std::vector<Point> draw_points(int count, size_t axes, double covered) {
  std::vector<Point> points;
  Point squares = {};
  for (int number = 0; number < count; ++number) {
    const auto turns = [&](double step) { return std::fmod(0.5 + number * step, 1.0); };
    const double angle = axes == 1 ? 0 : kQuarterTurn * turns(axes == 2 ? 0.618034 : 0.569840);
    const double up = axes == 3 ? turns(0.754878) : 0, level = std::sqrt(1 - up * up);
    const double part = covered * (number + 0.5) / count;
    const double radius = kBalls[axes].scale * std::pow(-std::log(1 - part), kBalls[axes].power);
    Point& point = points.emplace_back(Point{level * std::cos(angle), level * std::sin(angle), up});
    for (int i : {0, 1, 2}) point[i] *= radius, squares[i] += point[i] * point[i];
  }
  // So few would otherwise spread further along one axis.
  const double mean = (squares[0] + squares[1] + squares[2]) / 3;
  for (Point& point : points) {
    for (int i = 0; axes == 3 && i < 3; ++i) point[i] *= std::sqrt(mean / squares[i]);
  }
  return points;
}

std::vector<Neighbour> sample(const Radii& widths, Shape shape, const std::vector<int>& axes,
                              int most) {
  const int copies = 1 << axes.size(), count = std::max(most / copies, 1);
  const Ball ball = kBalls[axes.size()];
  const double covered = 1 - std::exp(-std::pow(kReach / ball.scale, 1 / ball.power));
  double each = covered / (count * copies);
  Radii drawn = widths;  // Few places are drawn beyond a short axis.
  for (int a : axes) each *= kGaussianArea * (drawn[a] = std::min(widths[a], 0.5f * shape[a]));
  std::vector<Neighbour> found = {{{}, 1}};
  for (Point way : draw_points(count, axes.size(), covered)) {
    for (int copy = 0; copy < copies; ++copy) {
      // In a plane the copies are quarter turns, which mirrors would crowd along the axes.
      way = axes.size() == 2 ? Point{-way[1], way[0], 0.0} : way;
      Shape offset = {};
      bool is_inside = true;
      for (size_t i = 0; i < axes.size(); ++i) {
        const int a = axes[i], sign = axes.size() != 2 && (copy >> i & 1) ? -1 : 1;
        offset[a] = sign * static_cast<int>(std::lround(way[i] * drawn[a]));
        is_inside &= std::abs(offset[a]) < shape[a];
      }
      if (!is_inside || offset == Shape{}) continue;
      const double excess = squared_widths(offset, drawn) - squared_widths(offset, widths);
      found.push_back({offset, static_cast<float>(excess ? each * std::exp(excess / 2) : each)});
    }
  }
  std::sort(found.begin(), found.end(), [](auto& a, auto& b) { return a.offset < b.offset; });
  std::vector<Neighbour> distinct;
  for (const Neighbour& one : found) {
    if (distinct.empty() || distinct.back().offset != one.offset)
      distinct.push_back({one.offset, 0});
    distinct.back().weight += one.weight;
  }
  return distinct;
}

}  // namespace

std::vector<Neighbour> choose_neighbours(Radii widths, Shape shape, int most) {
  Shape reach;
  std::vector<int> axes;
  double box = 1;
  for (int a : {2, 1, 0}) {
    reach[a] = static_cast<int>(std::min<double>(kReach * widths[a], shape[a] - 1));
    if (reach[a] > 0) axes.push_back(a), box *= 2.0 * reach[a] + 1;
  }
  const bool are_few = box * kBalls[axes.size()].filling <= most;
  return are_few ? all_within(widths, reach) : sample(widths, shape, axes, most);
}

}  // namespace dcrf
