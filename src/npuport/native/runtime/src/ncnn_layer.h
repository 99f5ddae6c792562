// Custom operators as layers of an ncnn network. A layer's parameter 0 is the number of its call in the stage.
#pragma once

#include <net.h>

#include "operator.h"

namespace npuport {

// It must outlive the network.
class OperatorLayers {
 public:
  OperatorLayers(const Bundle& bundle, const Stage& stage) : calls(stage.operators) {
    for (const Call& call : calls) libraries.try_emplace("cst" + call.name, bundle, call.name);
  }

  void register_with(ncnn::Net& net);

  const std::vector<Call>& calls;
  // By layer type.
  std::map<std::string, OperatorLibrary> libraries;
};

}  // namespace npuport
