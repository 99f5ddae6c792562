// The gate of docs/reference/gate.md, for devices without Python. A test holds it to the verdicts of npuport.parity.
#pragma once

#include "npuport/json.h"
#include "npuport/tensor.h"

namespace npuport {

// One output on one sample.
struct Answer {
  std::string sample;
  Tensor expected, actual;
};

struct Judgement {
  // cosine, nrmse and max_error for floats; equal for the rest.
  std::map<std::string, double> figures;
  std::vector<std::string> problems;
  // Whether the samples gave it different values, as they would not give a constant.
  bool varies = false;
};

// The fields of npuport.parity.limits.Limits.
struct Limits {
  double cosine, nrmse, equal, sample_nrmse, sample_equal;
  double channel_error, channel_chance, channel_floor, class_iou, class_floor;
  // The relative and the absolute tolerance, or neither.
  std::vector<double> allclose;
};

// `parity` is the whole of parity.json.
Limits read_limits(const Json& parity, const std::string& graph);

Judgement judge(const std::vector<Answer>& answers, const Limits& limits);

// A detector that picks its own rows may return them in another order. One permutation serves all its outputs.
// The share `replaced` of the rows, those that match worst, get the expected values and so stay out of the verdict.
void match_rows(const Json& task, const Tensors& expected, Tensors& actual, double replaced = 0);

}  // namespace npuport
