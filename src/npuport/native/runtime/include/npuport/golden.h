// A bundle's golden samples: a few inputs, each with the original model's outputs.
#pragma once

#include "npuport/bundle.h"
#include "npuport/tensor.h"

namespace npuport {

// The names of one graph's samples, such as "golden/main/00". The manifest lists them even if this copy lacks them.
std::vector<std::string> list_golden(const Bundle& bundle, const std::string& graph);
// Whether this copy of the bundle holds the graph's samples, and the limits in parity.json that they are judged by.
bool has_golden(const Bundle& bundle, const std::string& graph);

Tensors read_golden_inputs(const Bundle& bundle, const std::string& sample);
Tensors read_golden_outputs(const Bundle& bundle, const std::string& sample);

}  // namespace npuport
