#include "npuport/golden.h"

#include <unistd.h>

#include <algorithm>

#include "npz.h"

namespace npuport {
namespace {

constexpr const char *inputs_suffix = ".inputs.npz", *outputs_suffix = ".outputs.npz";

bool holds_file(const Bundle& bundle, const std::string& path) {
  if (bundle.manifest()["files"][path].is_null()) return false;
  if (!bundle.folder().empty()) return access((bundle.folder() + "/" + path).c_str(), F_OK) == 0;
  // A reader may throw anything for a file that it lacks.
  try {
    return bundle.file(path), true;
  } catch (...) {
    return false;
  }
}

Tensors read_npz(const Bundle& bundle, const std::string& path) { return NpzReader(bundle.file(path), path).read(); }

}  // namespace

std::vector<std::string> list_golden(const Bundle& bundle, const std::string& graph) {
  std::vector<std::string> samples;
  for (const auto& file : bundle.manifest()["files"].fields()) {
    const std::string& path = file.first;
    const size_t suffix = path.rfind(inputs_suffix);
    if (path.rfind("golden/" + graph + "/", 0) == 0 && suffix != path.npos) samples.push_back(path.substr(0, suffix));
  }
  return samples;
}

bool has_golden(const Bundle& bundle, const std::string& graph) {
  const std::vector<std::string> samples = list_golden(bundle, graph);
  const auto is_held = [&](const std::string& sample) {
    return holds_file(bundle, sample + inputs_suffix) && holds_file(bundle, sample + outputs_suffix);
  };
  return !samples.empty() && holds_file(bundle, "parity.json") && std::all_of(samples.begin(), samples.end(), is_held);
}

Tensors read_golden_inputs(const Bundle& bundle, const std::string& sample) {
  return read_npz(bundle, sample + inputs_suffix);
}

Tensors read_golden_outputs(const Bundle& bundle, const std::string& sample) {
  return read_npz(bundle, sample + outputs_suffix);
}

}  // namespace npuport
