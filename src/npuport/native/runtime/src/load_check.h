// Judges a device on golden samples while a model loads. npuport/golden.py follows the same rules.
#pragma once

#include "npuport/model.h"

namespace npuport {

using RunGraph = std::function<Tensors(const Tensors&)>;

// Why the graph does not give its golden outputs, or nothing if it does. Each shape of input gets a runner of its own
// from `open_runner`, so that only one more bucket is in memory at a time.
std::optional<std::string> find_golden_mismatch(const Bundle& bundle, const std::string& graph,
                                                const std::function<RunGraph()>& open_runner);

}  // namespace npuport
