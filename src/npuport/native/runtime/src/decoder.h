// Turns a detector's results into detections, as npuport/tasks/decoding.py and detect.py do.
#pragma once

#include "outlines.h"

namespace npuport {

class Decoder {
 public:
  // Takes the manifest's task.settings, or their field `raw`. docs/reference/manifest.md describes each layout.
  Decoder(const Json& settings, const Json& labels, const DetectorOptions& options);

  // The tensors that it reads.
  const std::vector<std::string>& names() const { return names_; }
  // Takes them in that order. After the first frame, it allocates only what it returns.
  std::vector<Detection> decode(const std::vector<Storage>& tensors, const Placement& at);

 private:
  enum class Form { grid, objectness, joined, pair, distributions, table, lists, heads };
  enum class Kind { none, keypoints, mask, angle };
  // Some of the values that a tensor has for each anchor.
  struct Channels {
    size_t tensor = 0, start = 0, count = 0, total = 0;
  };
  struct Columns {
    Matrix matrix;
    size_t start = 0, count = 0;
    // Where its anchors start, in a tensor that has those of all levels.
    size_t first = 0;
    float operator()(size_t anchor, size_t column) const { return matrix(first + anchor, start + column); }
  };
  // The anchors that lie in the same tensors.
  struct Group {
    Columns boxes, scores, extras, objectness, classes;
    int stride = 0;
  };
  struct Candidate {
    float score;
    int group, anchor, index;
    // Corners; and for a rotated box also its centre, size and angle.
    std::array<float, 4> box;
    std::array<float, 5> turned;
  };

  void find_groups(const std::vector<Storage>& tensors, const Placement& at);
  void add_levels(const std::vector<Storage>& tensors);
  void check_group(const Group& group, const Placement& at) const;
  void pick(int group);
  void offer(Candidate candidate);
  void keep_best();
  std::array<float, 3> find_cell(const Candidate& candidate, const Placement& at) const;
  bool find_box(Candidate& candidate, const Placement& at) const;
  void suppress();
  bool describe_extras(const Candidate& candidate, const Placement& at, Detection& detection);

  std::vector<std::string> names_, labels_;
  Form form_;
  bool transposed_, centres_, normalised_, every_class_, sigmoid_, softmax_;
  int64_t background_, anchors_;
  float threshold_, cell_centre_;
  std::optional<float> iou_;
  std::vector<int64_t> strides_, columns_;
  std::vector<std::array<Channels, 3>> levels_;

  Kind kind_ = Kind::none;
  size_t extras_ = 0, depth_ = 3, prototypes_ = 0;
  float gain_ = 1, offset_ = 0;
  bool in_cells_ = false, extras_sigmoid_ = false;

  std::vector<Group> groups_;
  std::vector<uint8_t> flags_;
  std::vector<float> values_;
  std::vector<Candidate> candidates_, kept_;
  OutlineTracer tracer_;
};

}  // namespace npuport
