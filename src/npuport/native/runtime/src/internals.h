// What the tasks need of a Model beyond `run`.
#pragma once

#include "engine.h"
#include "envelope.h"

namespace npuport {

struct Internals {
  static Json task_of(const Model& model, const std::string& kind) {
    const Json task = model.bundle().manifest()["task"];
    if (task["kind"].is_null() || task["kind"].text() != kind)
      fail(Error::input, "This bundle's task is not ", kind, ".");
    return task;
  }

  // Each of the others takes a bundle of one graph.
  static const Graph& graph_of(const Model& model);
  static EnvelopeWatch& watch_of(const Model& model);
  // Of the first stage of the first bucket.
  static std::shared_ptr<Engine> first_engine_of(const Model& model);
  // These tensors, as soon as the stages have made them.
  static Tensors run_until(const Model& model, const Tensors& inputs, const std::vector<std::string>& names);
};

}  // namespace npuport
