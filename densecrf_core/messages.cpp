#include "messages.hpp"

namespace dcrf {

Messages::Messages(const Lattice& lattice, std::vector<float> gains,
                   const std::vector<Splat>& splats, size_t term)
    : lattice_(lattice),
      gains_(std::move(gains)),
      splats_(splats),
      term_(term),
      readers_(lattice.patches.size()),
      columns_(gains_.size()),
      boxes_(gains_.size()) {}

LabelledRows Messages::splat_of(size_t t) const {
  const Splat& splat = splats_[t];
  return {{splat.rows[term_].get(), lattice_.rows_of(t), static_cast<int>(splat.labels.size())},
          splat.labels.data()};
}

// Gives each label that is present the first column that is free wherever it reaches.
int Messages::share_columns() {
  std::fill(columns_.begin(), columns_.end(), -1);
  for (size_t t = 0; t < splats_.size(); ++t) {
    const Box& box = lattice_.tiling.tiles()[t].box;
    for (int label : splats_[t].labels) {
      if (std::exchange(columns_[label], 0) < 0) boxes_[label] = box;
      boxes_[label].include(box);
    }
  }
  present_.clear();
  std::vector<std::vector<Box>> taken;  // Per column.
  for (int label = 0; label < static_cast<int>(columns_.size()); ++label) {
    if (columns_[label] < 0) continue;
    const Box box = boxes_[label] = lattice_.reach_of(boxes_[label]);
    const auto is_free = [&](const std::vector<Box>& others) {
      return std::none_of(others.rbegin(), others.rend(),
                          [&](const Box& other) { return box.meets(other); });
    };
    const size_t column = std::find_if(taken.begin(), taken.end(), is_free) - taken.begin();
    if (column == taken.size()) taken.emplace_back();
    taken[column].push_back(box);
    columns_[label] = static_cast<int>(column);
    present_.push_back(label);
  }
  return static_cast<int>(taken.size());
}

void Messages::blur(Team& team) {
  for (size_t t = 0; t < readers_.size(); ++t) {
    for_each_source(t, [this](size_t source, size_t) { ++readers_[source]; });
  }
  if (is_local()) return;
  vertices_ = {storage_.data(), lattice_.vertices, share_columns()};
  if (vertices_.floats() > storage_.size()) {
    storage_ = {};
    storage_ = Buffer<float>(vertices_.floats());
    vertices_.data = storage_.data();
  }
  blur_vertices(
      lattice_, [this](size_t t) { return splat_of(t); }, columns_.data(), vertices_,
      Direction::kForward, team);
}

void Messages::bound(size_t t, LabelChoice& choice, Scratch& scratch) const {
  std::vector<float>&low = scratch.bounds.low, &high = scratch.bounds.high,
  &mean = scratch.bounds.mean;
  if (!is_local()) {
    bound_vertices(lattice_, t, vertices_, scratch.bounds);
    const Box& box = lattice_.tiling.tiles()[t].box;
    for (int label : present_) {
      const int c = columns_[label];
      if (box.meets(boxes_[label])) choice.hear(label, gains_[label], low[c], high[c], mean[c]);
    }
    return;
  }
  // A filtered value lies within the range of the values that reach it.
  std::vector<int> heard;
  for_each_source(t, [&](size_t source, size_t links) {
    const Splat& splat = splats_[source];
    const float share = 0.5f * links / lattice_.rows_of(t);
    for (size_t c = 0; c < splat.labels.size(); ++c) {
      const int label = splat.labels[c];
      if (std::exchange(scratch.columns[label], 0) < 0) {
        heard.push_back(label);
        low[label] = high[label] = mean[label] = 0;
      }
      low[label] = std::min(low[label], splat.low[c]);
      high[label] = std::max(high[label], splat.high[c]);
      mean[label] += source == t ? splat.contest[c] : share * splat.high[c];
    }
  });
  for (int label : heard) {
    choice.hear(label, gains_[label] * lattice_.gain, low[label], high[label], mean[label]);
    scratch.columns[label] = -1;
  }
}

bool Messages::may_have_changed(size_t t) const {
  if (!is_local()) return true;
  bool changed = false;
  for_each_source(t, [&](size_t source, size_t) { changed |= splats_[source].is_new; });
  return changed;
}

void Messages::read(size_t t, const std::vector<int>& labels, Rows out, Scratch& scratch) const {
  const Numbering numbering(labels, scratch.columns);
  if (is_local()) {
    return blur_patch(
        lattice_, t, [this](size_t tile) { return splat_of(tile); }, numbering.columns(), out,
        Direction::kForward, scratch.patch);
  }
  const Box& box = lattice_.tiling.tiles()[t].box;
  for (int label : labels) scratch.columns[label] = box.meets(boxes_[label]) ? columns_[label] : -1;
  read_vertices(lattice_, t, vertices_, numbering.columns(), {out, labels.data()});
}

}  // namespace dcrf
