// The graphs of manifest.json. docs/reference/manifest.md describes each field.
#pragma once

#include "npuport/model.h"

namespace npuport {

// A tensor that enters or leaves a stage. In the engine it has the same values in the same order.
struct Wire : Port {
  Port engine;
  // The exception: it is a uint8 NHWC image, and the engine's form is NCHW or CHW.
  bool pixels = false;
};

// One use of a custom operator.
struct Call {
  std::string name;
  std::vector<int32_t> settings;
  std::vector<Shape> inputs, outputs;
};

// One call of a built-in operator.
struct Step {
  std::string op;
  std::vector<std::string> inputs;
  std::string output;
  std::vector<int64_t> attributes;
};

// Float32 work that this runtime does itself, for a chip that has no ONNX Runtime.
struct Program {
  std::vector<Wire> inputs, outputs;
  std::vector<Step> steps;
  Tensors constants;
};

struct Stage {
  std::string name, device, file, weights;
  std::vector<Call> operators;
  Json options;
  std::vector<Wire> inputs, outputs;
  // What runs just before and just after the stage. Most are empty.
  Program prologue, epilogue;
  // Whether the NPU's file holds this stage for several buckets.
  bool dynamic = false;
};

struct Bucket {
  std::map<std::string, Shape> shapes;
  std::vector<Stage> stages;
};

struct Trim {
  std::string output;
  int64_t axis, base, origin, stride, step;
};

struct Padding {
  std::map<std::string, std::vector<int64_t>> axes;
  int64_t shortest = 0;
  std::vector<Trim> trims;
  std::map<std::string, int64_t> fills;
};

struct Graph {
  std::vector<Port> inputs, outputs;
  std::map<std::string, std::vector<double>> constants;
  std::map<std::string, std::string> state;
  std::vector<Bucket> buckets;
  Padding padding;
};

// Refuses a graph whose wiring is broken. With `plugins`, a bucket takes its plugin_stages where it has some.
std::map<std::string, Graph> read_graphs(const Json& manifest, bool plugins);

}  // namespace npuport
