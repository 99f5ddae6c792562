#include "gate.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <tuple>
#include <utility>

#include "message.h"

namespace npuport {
namespace {

constexpr size_t smallest_mask = 1000, most_float_classes = 64, many_slices = 16, most_rows = 2000;
constexpr double largest_label = 2048, peer_margin = 4;

using Problems = std::vector<std::string>;

// An answer in finite numbers.
struct Pair {
  std::string sample;
  Shape shape;
  std::vector<double> expected, actual;
};

std::vector<Pair> comparable(const std::vector<Answer>& answers, Problems& problems) {
  std::vector<Pair> pairs;
  for (const auto& [sample, expected, actual] : answers) {
    if (actual.shape() != expected.shape()) {
      problems.push_back(joined("its shape on sample ", sample, " is ", to_string(actual.shape()),
                                ", and the reference's is ", to_string(expected.shape())));
    } else if (expected.size()) {
      Pair& pair = pairs.emplace_back(Pair{sample, expected.shape(), expected.values(), actual.values()});
      size_t wrong = 0;
      for (size_t at = 0; at < expected.size(); ++at) {
        double &want = pair.expected[at], &got = pair.actual[at];
        if (std::isfinite(want) && std::isfinite(got)) continue;
        wrong += want != got && !(std::isnan(want) && std::isnan(got));
        want = got = 0;
      }
      if (wrong) problems.push_back(joined("NaN or infinity differs in ", wrong, " values on sample ", sample));
    }
  }
  return pairs;
}

bool varies(const std::vector<Pair>& pairs, std::vector<double> Pair::* side) {
  return std::any_of(pairs.begin(), pairs.end(), [&](const Pair& pair) {
    const auto &values = pair.*side, &first = pairs[0].*side;
    if (pair.shape == pairs[0].shape) return values != first;
    const auto differs = [&](double value) { return value != first[0]; };
    return std::any_of(values.begin(), values.end(), differs) || std::any_of(first.begin(), first.end(), differs);
  });
}

// A class that a mask loses or invents, however few of its values that is.
void check_classes(const std::vector<Pair>& pairs, bool floats, const Limits& limits, Problems& problems) {
  struct Counts {
    double expected = 0, either = 0, both = 0;
  };
  std::map<double, Counts> classes;
  const double nrmse = limits.nrmse, least = limits.class_iou;
  double total = 0;
  for (const Pair& pair : pairs) {
    for (size_t at = 0; at < pair.expected.size(); ++at, ++total) {
      const double want = pair.expected[at], whole = std::nearbyint(pair.actual[at]);
      if (std::abs(want) > largest_label || want != std::nearbyint(want)) return;
      // A dequantised 255 can come back as 254.2.
      const bool near = pair.actual[at] != whole && std::abs(pair.actual[at] - want) <= nrmse * std::abs(want);
      Counts& counts = classes[want];
      ++counts.expected, ++counts.either;
      if (near || whole == want) {
        ++counts.both;
      } else if (std::abs(whole) <= largest_label) {
        ++classes[whole].either;
      }
    }
  }
  const size_t kinds = std::count_if(classes.begin(), classes.end(), [](auto& each) { return each.second.expected; });
  if (floats && kinds > most_float_classes) return;
  const double floor = std::min(limits.class_floor, std::max(0.01 * total, 8.0));
  for (const auto& [label, counts] : classes) {
    if (counts.either - counts.both <= std::max((1 - least) * counts.either, floor)) continue;
    return problems.push_back(joined("class ", label, " has an IoU of ", counts.both / counts.either));
  }
}

struct Channel {
  double total = 0, size = 0, error = 0, peak_error = 0, allowed = 0;
};

// The first channel along one axis that is wrong for its own spread, such as a score beside coordinates; or -1.
int64_t wrong_channel(const std::vector<const Pair*>& pairs, size_t axis, double peak, const Limits& limits) {
  std::vector<Channel> channels(pairs[0]->shape[axis]);
  double count = 0;
  for (const Pair* pair : pairs) {
    if (size_t(pair->shape[axis]) != channels.size() || channels.size() == 1) return -1;
    const size_t run = std::accumulate(pair->shape.begin() + axis + 1, pair->shape.end(), 1, std::multiplies<>());
    count += double(pair->expected.size() / channels.size());
    for (size_t at = 0; at < pair->expected.size(); ++at) {
      Channel& channel = channels[at / run % channels.size()];
      const double want = pair->expected[at], error = std::abs(pair->actual[at] - want);
      channel.total += want, channel.size += want * want, channel.error += error * error;
      channel.peak_error = std::max(channel.peak_error, error);
    }
  }
  const double nrmse = limits.nrmse, samples = double(pairs.size());
  double share = limits.channel_error;
  if (channels.size() > std::max<double>(count / samples, many_slices)) {
    share *= 1 + limits.channel_chance / samples;
  }
  // The sound channels by size, each with the squared errors of all up to it.
  std::vector<std::pair<double, double>> peers;
  for (auto& [total, size, error, _, allowed] : channels) {
    size = std::sqrt(size / count), error = std::sqrt(error / count);
    const double deviation = std::sqrt(std::max(size * size - std::pow(total / count, 2), 0.0));
    allowed = std::max(share * std::max(deviation, size / std::sqrt(count)), nrmse * size);
    if (error <= allowed && size > 0) peers.emplace_back(size, error * error);
  }
  std::sort(peers.begin(), peers.end());
  for (size_t at = 1; at < peers.size(); ++at) peers[at].second += peers[at - 1].second;
  const double floor = limits.channel_floor * std::min(peak, 1.0);
  for (const Channel& channel : channels) {
    if (channel.error <= channel.allowed || channel.peak_error <= floor) continue;
    const std::pair<double, double> reach(count > 1 ? channel.error / nrmse : INFINITY, INFINITY);
    const size_t near = std::upper_bound(peers.begin(), peers.end(), reach) - peers.begin();
    const double noise = near ? std::sqrt(peers[near - 1].second / double(near)) : 0;
    if (channel.error > peer_margin * noise) return &channel - channels.data();
  }
  return -1;
}

void check_channels(const std::vector<Pair>& pairs, double peak, const Limits& limits, Problems& problems) {
  std::map<size_t, std::vector<const Pair*>> by_rank;
  for (const Pair& pair : pairs) by_rank[pair.shape.size()].push_back(&pair);
  for (const auto& [rank, alike] : by_rank) {
    for (size_t axis = 0; axis < rank; ++axis) {
      if (const int64_t channel = wrong_channel(alike, axis, peak, limits); channel >= 0) {
        return problems.push_back(joined("channel ", channel, " of axis ", axis, " is wrong for its own spread"));
      }
    }
  }
}

void judge_floats(const std::vector<Pair>& pairs, const Limits& limits, Judgement& result) {
  bool close = limits.allclose.size() == 2;
  const double relative = close ? limits.allclose[0] : 0, absolute = close ? limits.allclose[1] : 0;
  double count = 0, energy = 0, actual_energy = 0, error_energy = 0, product = 0, peak = 0, max_error = 0;
  std::pair<double, std::string> worst;
  for (const auto& [sample, shape, expected, actual] : pairs) {
    double squares = 0;
    for (size_t at = 0; at < expected.size(); ++at, ++count) {
      const double want = expected[at], got = actual[at], error = std::abs(got - want);
      energy += want * want, actual_energy += got * got, product += want * got, squares += error * error;
      peak = std::max(peak, std::abs(want)), max_error = std::max(max_error, error);
      close = close && error <= absolute + relative * std::abs(want);
    }
    error_energy += squares;
    worst = std::max(worst, {squares / double(expected.size()), sample});
  }
  const double norms = std::sqrt(energy) * std::sqrt(actual_energy);
  const double cosine = !max_error ? 1 : norms > 0 ? std::min(product / norms, 1.0) : 0;
  const double nrmse = max_error ? std::sqrt(error_energy / energy) : 0;
  result.figures = {{"cosine", cosine}, {"nrmse", nrmse}, {"max_error", max_error}};
  if (close || !max_error) return;
  const double least = limits.cosine, most = limits.nrmse;
  if (!(cosine >= least)) result.problems.push_back(joined("cosine ", cosine, " is below ", least));
  if (!(nrmse <= most)) result.problems.push_back(joined("NRMSE ", nrmse, " is above ", most));
  if (const double own = std::sqrt(worst.first * count / energy); own > limits.sample_nrmse) {
    result.problems.push_back(joined("sample ", worst.second, " has an NRMSE of ", own));
  }
  check_channels(pairs, peak, limits, result.problems);
  check_classes(pairs, true, limits, result.problems);
}

void judge_integers(const std::vector<Pair>& pairs, const Limits& limits, Judgement& result) {
  double count = 0, equal = 0;
  for (const auto& [sample, shape, expected, actual] : pairs) {
    double same = 0;
    for (size_t at = 0; at < expected.size(); ++at, ++count) same += expected[at] == actual[at];
    equal += same;
    const double share = same / double(expected.size());
    if (expected.size() >= smallest_mask && share < limits.sample_equal) {
      result.problems.push_back(joined("sample ", sample, " has a share of ", share, " of its values equal"));
    }
  }
  result.figures = {{"equal", equal / count}};
  if (equal / count < limits.equal) result.problems.push_back(joined(equal, " of ", count, " are equal"));
  check_classes(pairs, false, limits, result.problems);
}

// Adds the squared distance between each two rows, as a share of the output's own power.
void add_distances(std::vector<double> expected, std::vector<double> actual, size_t rows, std::vector<double>& totals) {
  for (auto* values : {&expected, &actual}) {
    std::replace_if(values->begin(), values->end(), [](double value) { return !std::isfinite(value); }, 0);
  }
  const double power = std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0);
  const size_t width = expected.size() / rows;
  for (size_t at = 0; at < totals.size() && power > 0; ++at) {
    const double *want = &expected[at / rows * width], *got = &actual[at % rows * width];
    for (size_t column = 0; column < width; ++column) totals[at] += std::pow(want[column] - got[column], 2) / power;
  }
}

std::vector<std::string> list_chosen_outputs(const Json& task) {
  std::vector<std::string> names;
  const Json settings = task["settings"];
  if (settings["chooses"].boolean() && !settings["transposed"].boolean()) {
    for (const Json& name : settings["outputs"].items()) names.push_back(name.text());
  }
  return names;
}

}  // namespace

Limits read_limits(const Json& parity, const std::string& graph) {
  const Json own = parity["graphs"][graph]["limits"], fields = own.is_null() ? parity["limits"] : own;
  const auto read = [&](const char* name) { return fields[name].number(); };
  Limits limits;
  limits.cosine = read("cosine"), limits.nrmse = read("nrmse"), limits.equal = read("equal");
  limits.sample_nrmse = read("sample_nrmse"), limits.sample_equal = read("sample_equal");
  limits.channel_error = read("channel_error"), limits.channel_chance = read("channel_chance");
  limits.channel_floor = read("channel_floor");
  limits.class_iou = read("class_iou"), limits.class_floor = read("class_floor");
  for (const Json& tolerance : fields["allclose"].items()) limits.allclose.push_back(tolerance.number());
  return limits;
}

Judgement judge(const std::vector<Answer>& answers, const Limits& limits) {
  Judgement result;
  const std::vector<Pair> pairs = comparable(answers, result.problems);
  if (pairs.empty()) return result;
  (is_float(answers[0].expected.type()) ? judge_floats : judge_integers)(pairs, limits, result);
  // Zeros are close to a reference that is tiny, so that agreement proves nothing either.
  const bool tiny = result.figures.count("nrmse") && result.figures.at("nrmse") >= 1;
  result.varies = varies(pairs, &Pair::expected) && varies(pairs, &Pair::actual) && !tiny;
  return result;
}

void match_rows(const Json& task, const Tensors& expected, Tensors& actual, double replaced) {
  const std::vector<std::string> names = list_chosen_outputs(task);
  const auto alike = [&](const std::string& name) {
    return expected.count(name) && actual.count(name) && actual.at(name).shape() == expected.at(name).shape();
  };
  if (names.empty() || !std::all_of(names.begin(), names.end(), alike)) return;
  const Shape& shape = expected.at(names[0]).shape();
  const size_t rows = shape.empty() ? 0 : shape[shape.size() == 3];
  if (rows < 2 || rows > most_rows) return;
  std::vector<double> distances(rows * rows);
  // Rows of zeros are padding, and must not buy the real rows an allowance.
  std::vector<bool> real(rows);
  for (const std::string& name : names) {
    const std::vector<double> values = expected.at(name).values();
    if (values.size() % rows || actual.at(name).type() != expected.at(name).type()) return;
    add_distances(values, actual.at(name).values(), rows, distances);
    for (size_t at = 0; at < values.size(); ++at) {
      if (values[at] != 0) real[at / (values.size() / rows)] = true;
    }
  }
  size_t pairs_left = rows - size_t(replaced * double(std::count(real.begin(), real.end(), true)));
  // The nearest pairs first. No row is used twice, so a poor match can only fail the gate.
  std::vector<size_t> nearest(rows * rows), sources(rows, rows);
  std::iota(nearest.begin(), nearest.end(), 0);
  std::stable_sort(nearest.begin(), nearest.end(), [&](size_t a, size_t b) { return distances[a] < distances[b]; });
  std::vector<bool> used(rows);
  for (const size_t at : nearest) {
    if (!pairs_left || sources[at / rows] != rows || used[at % rows]) continue;
    sources[at / rows] = at % rows, used[at % rows] = true, --pairs_left;
  }
  for (const std::string& name : names) {
    const Tensor before = std::exchange(actual.at(name), expected.at(name).copy());
    const size_t width = before.byte_size() / rows;
    for (size_t row = 0; row < rows; ++row) {
      if (sources[row] == rows) continue;
      std::memcpy(static_cast<char*>(actual.at(name).bytes()) + row * width,
                  static_cast<char*>(before.bytes()) + sources[row] * width, width);
    }
  }
}

}  // namespace npuport
