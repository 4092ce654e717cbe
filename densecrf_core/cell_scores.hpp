// The unary term on cells, with the ways in which a prediction's layout changes it. They come from
// a label's "share": the part of the points around a cell that it wins.
//
//  - A label is barred from where it has next to no share. A faint win counts for little, so a
//    faint speck cannot grow, and a label that wins nowhere never appears. A point's own winner is
//    never barred.
//  - The lead of a winner with a small share counts several times, so a small thing that the
//    prediction is sure of outlasts the mending of large ones.
//  - A lead is eased where the shares of both labels slope, which is near an outline between two
//    wide regions. Along the middle of a region, however thin, its share is level.
//
// Mean field then needs only the cells that two labels can reach, and labels that lie far apart can
// be one column of it.
#pragma once

#include "prediction.hpp"
#include "shares.hpp"

namespace dcrf {

struct Latitude {
  float gain = 1;  // Multiplies the prediction's logits.

  Radii spread = {};  // How far a label may reach. Zeros are no limit.
  float bar = 0;      // The logits that a label loses where its share ends.
  Radii apart = {};   // Labels may share a column if they stay this far apart. Zeros are never.

  Radii slack = {};  // How far from an outline leads are eased,
  float ease = 0;    // and by how many logits at most.
};

// Past any sum of weights in use, and small enough to leave the messages their digits.
constexpr float kCertain = 2000;

// Below the first share a rival is barred. Below the second a winner's lead counts more, up to
// `kHold` times more.
constexpr float kLeastShare = 0.002f, kSmallShare = 0.2f, kHold = 3;

// A label's share, and its slope from 0 to 1.
struct Standing {
  simd::Packet share, slope;
};

// The logits that a rival loses against a winner, which leads it by `lead` in the prediction.
inline simd::Packet cost_of(const Latitude& latitude, const simd::Packet& lead,
                            const Standing& winner, const Standing& rival) {
  using namespace simd;
  const auto short_of = [](float enough, const Packet& share) {
    return pmax(psub(all(1), pmul(share, all(1 / enough))), all(0));
  };
  const Packet lack = short_of(kLeastShare, rival.share),
               smallness = short_of(kSmallShare, winner.share);
  const Packet bar = pmul(all(latitude.bar), pmul(lack, lack));
  const Packet held = pmul(lead, pmadd(all(kHold), smallness, all(1)));
  const Packet ease = pmul(pmin(lead, all(latitude.ease)), pmin(winner.slope, rival.slope));
  return pselect(pcmp_lt(all(0), lead), padd(psub(held, ease), bar), lead);
}

class CellScores {
 public:
  // `prediction` must outlive it.
  CellScores(const Prediction& prediction, Shape steps, const Latitude& latitude);

  // Sets `open` at the cells that take part, if more than one label can reach them. Writes
  // [column][cell] logits there, and at some other cells.
  void fill(Planes logits, std::uint8_t* open, Runtime runtime);

  int columns() const { return static_cast<int>(first_labels_.size()); }
  const std::vector<int>& first_labels() const { return first_labels_; }
  int column_of(int label) const { return columns_[label]; }
  int label_at(int column, size_t cell) const {
    return owners_.empty() ? first_labels_[column] : owners_[column * cells.size + cell];
  }
  // Null if there is no limit to the spread, or no slack.
  const float* shares(int column) const { return plane(shares_, column); }
  const float* slopes(int column) const { return plane(slopes_, column); }
  bool reaches(int column, size_t cell) const {
    return !shares_.size() || shares_[column * cells.size + cell] > 0;
  }

  const Prediction& prediction;
  const Cells cells;
  const Latitude latitude;

 private:
  const float* plane(const Buffer<float>& planes, int column) const {
    return planes.size() ? &planes[column * cells.size] : nullptr;
  }
  void assign_columns();
  void count_winners(int z, int y, Planes counts, GroupFlags& present) const;
  void read_scores(const ScoreArray& scores, int column, Shape first, int end, float* logits,
                   Planes room) const;
  void read_labels(Shape first, int end, ConstPlanes counts, Planes logits, float* room) const;
  void find_slopes(ConstPlanes counts, const GroupFlags& present, const GroupFlags& contested,
                   Team& team);
  void discount_faint_wins(const ScoreArray& scores, Shape first, int end, Planes counts,
                           Planes room) const;
  void weigh(size_t cell, int count, const std::vector<int>& near, Planes logits,
             std::uint8_t* open) const;

  std::vector<int> columns_, first_labels_;
  std::vector<std::uint16_t> owners_;  // [column][cell], if some column has several labels.
  Buffer<float> shares_, slopes_;
};

}  // namespace dcrf
