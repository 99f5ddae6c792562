#include "load_check.h"

#include <algorithm>
#include <cmath>

#include "gate.h"
#include "message.h"
#include "npuport/golden.h"

namespace npuport {
namespace {

// One or two samples may have this many times the NRMSE that the conversion saw on all its samples together,
constexpr double spread = 8;
// but no more than this many times the limit.
constexpr double most_widening = 3;
// How far a device's largest error may exceed the largest that the conversion saw.
constexpr double error_margin = 1.5;
// An output is too small to judge if it stays below this share of the largest error that the conversion saw.
constexpr double quiet_share = 0.1;
// The share of a detector's rows that rounding may replace with others of a near-equal score.
constexpr double replaced_rows = 0.1;

// The limits for a few samples, as far as the figures that the conversion has `seen` justify them. The gate pools all
// samples, which are `scale` times as many, so a correct bundle may miss its limits on these few.
Limits widen_limits(Limits limits, const Json& seen, const std::vector<Answer>& answers, const Judgement& found,
                    double scale) {
  if (!seen["equal"].is_null()) {
    const double least = std::max(1 - (1 - seen["equal"].number()) * scale - 1e-9, limits.sample_equal);
    limits.equal = std::min(limits.equal, least);
    return limits;
  }
  const auto read = [&](const char* figure) { return seen[figure].is_null() ? 0 : seen[figure].number(); };
  const double largest = read("max_error");
  if (!found.figures.count("max_error") || found.figures.at("max_error") > error_margin * largest) return limits;
  const double widening = std::clamp(spread * read("nrmse") / limits.nrmse, 1.0, most_widening);
  limits.nrmse = std::min(widening * limits.nrmse, limits.sample_nrmse);
  limits.cosine = 1 - widening * widening * (1 - limits.cosine);
  for (const Answer& answer : answers) {
    for (const double value : answer.expected.values()) {
      if (!(std::abs(value) <= quiet_share * largest)) return limits;
    }
  }
  limits.allclose = {0, quiet_share * largest};
  return limits;
}

std::optional<std::string> judge_samples(const Bundle& bundle, const std::string& graph,
                                         const std::vector<std::string>& samples, const RunGraph& run) {
  std::map<std::string, std::vector<Answer>> outputs;
  for (const std::string& sample : samples) {
    const Tensors expected = read_golden_outputs(bundle, sample);
    Tensors actual = run(read_golden_inputs(bundle, sample));
    match_rows(bundle.manifest()["task"], expected, actual, replaced_rows);
    for (const auto& [name, tensor] : expected) {
      if (!actual.count(name)) return joined("\"", name, "\" is missing.");
      outputs[name].push_back({sample, tensor, actual.at(name)});
    }
  }
  const Json parity = Json::parse(bundle.file("parity.json"), "parity.json");
  const Json conversion = parity["graphs"][graph]["comparison"];
  const Limits limits = read_limits(parity, graph);
  for (const auto& [name, answers] : outputs) {
    const Judgement found = judge(answers, limits);
    bool passed = found.problems.empty();
    for (const Json& seen : conversion["outputs"].items()) {
      if (passed || seen["name"].text() != name) continue;
      const double scale = conversion["samples"].number() / double(answers.size());
      passed = judge(answers, widen_limits(limits, seen, answers, found, scale)).problems.empty();
    }
    if (!passed) return joined("\"", name, "\": ", found.problems[0], ".");
  }
  return {};
}

}  // namespace

std::optional<std::string> find_golden_mismatch(const Bundle& bundle, const std::string& graph,
                                                const std::function<RunGraph()>& open_runner) try {
  std::map<std::vector<Shape>, std::vector<std::string>> by_shapes;
  for (const std::string& sample : list_golden(bundle, graph)) {
    std::vector<Shape> shapes;
    for (const auto& input : read_golden_inputs(bundle, sample)) shapes.push_back(input.second.shape());
    by_shapes[shapes].push_back(sample);
  }
  for (const auto& alike : by_shapes) {
    if (const auto problem = judge_samples(bundle, graph, alike.second, open_runner())) return problem;
  }
  return {};
} catch (const Error& error) {
  if (error.kind() != Error::failed) throw;
  return error.what();
}

}  // namespace npuport
