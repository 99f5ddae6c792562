// Replays a bundle's golden samples on this device, and prints parity and latency.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "gate.h"
#include "message.h"
#include "npuport/golden.h"
#include "npuport/model.h"

namespace npuport {
namespace {

constexpr const char* usage =
    "Usage: replay BUNDLE [--json] [--runs N] [--threads N] [--core-mask N] [--no-zero-copy] [--no-plugins]\n"
    "Replays the bundle's golden samples, and prints parity and latency.";

struct Arguments {
  std::string bundle;
  Options options;
  int runs = 10;
  bool json = false;
};

using Judgements = std::map<std::string, Judgement>;

struct Sample {
  std::string name;
  std::vector<double> milliseconds;
  Judgements outputs;
};

struct Replay {
  std::vector<Sample> samples;
  Judgements outputs;
};

Arguments parse_arguments(const std::vector<std::string>& words) {
  Arguments result;
  // The verdict must be on the calls that were asked for, which an application without golden samples would use.
  result.options.check_at_load = false;
  const std::map<std::string, int*> numbers = {
      {"--runs", &result.runs}, {"--threads", &result.options.threads}, {"--core-mask", &result.options.core_mask}};
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (const auto number = numbers.find(*word); number != numbers.end()) {
      const std::string digits = ++word == words.end() ? "" : *word;
      if (digits.empty() || digits.size() > 6 || digits.find_first_not_of("0123456789") != digits.npos) {
        fail(Error::input, number->first, " takes a whole number from 0 to 999999.");
      }
      *number->second = std::stoi(digits);
    } else if (*word == "--json") {
      result.json = true;
    } else if (*word == "--no-zero-copy") {
      result.options.zero_copy = false;
    } else if (*word == "--no-plugins") {
      result.options.plugins = false;
    } else if (result.bundle.empty() && (*word)[0] != '-') {
      result.bundle = *word;
    } else {
      fail(Error::input, "Cannot use \"", *word, "\".\n", usage);
    }
  }
  if (result.bundle.empty()) fail(Error::input, "Name a bundle.\n", usage);
  return result;
}

Replay replay(const Model& model, const std::string& graph, const Limits& limits, int runs) {
  const Bundle& bundle = model.bundle();
  Replay result;
  std::map<std::string, std::vector<Answer>> answers;
  for (const std::string& golden : list_golden(bundle, graph)) {
    Sample& sample = result.samples.emplace_back(Sample{golden, {}, {}});
    const Tensors inputs = read_golden_inputs(bundle, golden), expected = read_golden_outputs(bundle, golden);
    Tensors actual = model.run(inputs, graph);
    match_rows(bundle.manifest()["task"], expected, actual);
    for (const auto& [name, tensor] : expected) {
      if (!actual.count(name)) fail(Error::failed, "The bundle does not compute \"", name, "\".");
      sample.outputs[name] = judge({answers[name].emplace_back(Answer{sample.name, tensor, actual.at(name)})}, limits);
    }
    // The call above has warmed the engines up.
    while (int(sample.milliseconds.size()) < runs) {
      const auto start = std::chrono::steady_clock::now();
      model.run(inputs, graph);
      const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
      sample.milliseconds.push_back(taken.count());
    }
    std::sort(sample.milliseconds.begin(), sample.milliseconds.end());
  }
  if (answers.empty()) fail(Error::input, "The bundle has no golden samples for graph \"", graph, "\".");
  for (const auto& [name, each] : answers) result.outputs[name] = judge(each, limits);
  return result;
}

std::string verdict_of(const Judgement& output) {
  return !output.problems.empty() ? "fail" : output.varies ? "pass" : "unproven";
}

std::string verdict_of(const std::map<std::string, Replay>& graphs) {
  std::string worst = "pass";
  for (const auto& [_, graph] : graphs) {
    for (const auto& output : graph.outputs) {
      if (worst != "fail" && verdict_of(output.second) != "pass") worst = verdict_of(output.second);
    }
  }
  return worst;
}

template <class Map, class Value>
std::string json_fields(const Map& map, Value value) {
  return listed(map, [&](const auto& item) { return Json::quoted(item.first) + ": " + value(item.second); });
}

std::string json_figures(const Judgement& output) {
  return "{" + json_fields(output.figures, [](double x) { return std::isfinite(x) ? joined(x) : "null"; }) + "}";
}

std::string json_sample(const Sample& sample) {
  const auto& times = sample.milliseconds;
  const std::string latency =
      times.empty() ? "null" : joined("{\"median\": ", times[times.size() / 2], ", \"least\": ", times[0], "}");
  return joined("{\"name\": ", Json::quoted(sample.name), ", \"milliseconds\": ", latency, ", \"outputs\": {",
                json_fields(sample.outputs, json_figures), "}}");
}

std::string json_graph(const Replay& graph) {
  const auto output = [](const Judgement& each) {
    return joined("{\"verdict\": \"", verdict_of(each), "\", \"figures\": ", json_figures(each), ", \"problems\": [",
                  listed(each.problems, Json::quoted), "]}");
  };
  return joined("{\"outputs\": {", json_fields(graph.outputs, output), "}, \"samples\": [",
                listed(graph.samples, json_sample), "]}");
}

void print_graph(const std::string& name, const Replay& graph) {
  std::printf("%s\n", name.c_str());
  for (const auto& [output, each] : graph.outputs) {
    std::printf("  %-8s %s", verdict_of(each).c_str(), Json::quoted(output).c_str());
    for (const auto& [figure, value] : each.figures) std::printf("  %s %.6g", figure.c_str(), value);
    for (const std::string& problem : each.problems) std::printf("\n    %s", problem.c_str());
    std::printf("\n");
  }
  for (const auto& [sample, times, _] : graph.samples) {
    if (times.empty()) continue;
    std::printf("  %s: median %.3f ms, least %.3f ms of %zu calls\n", sample.c_str(), times[times.size() / 2], times[0],
                times.size());
  }
}

int replay_all(const Arguments& arguments) {
  const Model model(arguments.bundle, arguments.options);
  const Json parity = Json::parse(model.bundle().file("parity.json"), "parity.json");
  std::map<std::string, Replay> graphs;
  for (const auto& [name, _] : model.bundle().manifest()["graphs"].fields()) {
    graphs[name] = replay(model, name, read_limits(parity, name), arguments.runs);
  }
  const std::string verdict = verdict_of(graphs);
  if (arguments.json) {
    std::printf("{\"verdict\": \"%s\", \"passed\": %s, \"graphs\": {%s}}\n", verdict.c_str(),
                verdict == "fail" ? "false" : "true", json_fields(graphs, json_graph).c_str());
  } else {
    for (const auto& [name, graph] : graphs) print_graph(name, graph);
    std::printf("verdict: %s%s\n", verdict.c_str(),
                verdict == "unproven" ? " (it matches, but some output does not vary over the golden samples)" : "");
  }
  return verdict == "fail" ? Error::failed : 0;
}

}  // namespace
}  // namespace npuport

int main(int count, char** words) try {
  if (count == 2 && words[1] == std::string("--help")) return std::puts(npuport::usage) < 0;
  return npuport::replay_all(npuport::parse_arguments({words + 1, words + count}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  const auto* known = dynamic_cast<const npuport::Error*>(&error);
  return known ? known->kind() : npuport::Error::failed;
}
