// As npuport/tasks/generation/search.py.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "message.h"
#include "npuport/generator.h"

namespace npuport {
namespace {

constexpr size_t most_beams = 16;

struct Beam {
  Hypothesis hypothesis;
  Rows path;
  Scores logits;
};

struct Offer {
  double score;
  int64_t token;
  const Beam* parent;
};

// The best first.
std::vector<Offer> list_offers(std::vector<Beam>& live, const Search& rules) {
  std::vector<Offer> offers;
  for (Beam& beam : live) {
    Scores& scores = beam.logits;
    rules.score ? rules.score(scores, beam.hypothesis.tokens) : log_softmax(scores);
    Tokens tokens(scores.size());
    std::iota(tokens.begin(), tokens.end(), 0);
    const auto end = tokens.begin() + std::min(rules.beams > 1 ? rules.beams + rules.ends.size() : 1, tokens.size());
    std::partial_sort(tokens.begin(), end, tokens.end(), [&](int64_t one, int64_t other) {
      return scores[one] > scores[other] || (scores[one] == scores[other] && one < other);
    });
    for (auto token = tokens.begin(); token != end && scores[*token] > -INFINITY; ++token) {
      offers.push_back({beam.hypothesis.score + scores[*token], *token, &beam});
    }
  }
  std::stable_sort(offers.begin(), offers.end(), [](const Offer& a, const Offer& b) { return a.score > b.score; });
  return offers;
}

}  // namespace

void log_softmax(Scores& logits) {
  const float top = logits.empty() ? 0 : *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (const float each : logits) total += std::exp(each - top);
  const float shift = top + float(std::log(total));
  for (float& each : logits) each -= shift;
}

Hypothesis search(StepDecoder& decoder, Rows path, Scores logits, const Search& rules) {
  if (rules.beams < 1 || rules.beams > most_beams) {
    fail(Error::input, "The number of beams must be from 1 to ", most_beams, ", not ", rules.beams, ".");
  }
  const auto rank_at = [&](double score, size_t length) { return score / std::pow(length, rules.length_penalty); };
  const auto rank = [&](const Hypothesis& each) { return rank_at(each.score, each.tokens.size() + each.ended); };
  const auto better = [&](const Hypothesis& one, const Hypothesis& other) { return rank(one) > rank(other); };
  std::vector<Beam> live = {{{}, std::move(path), std::move(logits)}};
  std::vector<Hypothesis> done;
  size_t shown = 0;
  for (size_t step = 1; step <= rules.max_tokens && !live.empty(); ++step) {
    for (Beam& beam : live) {
      if (step > 1) beam.logits = decoder.extend(beam.path, beam.hypothesis.tokens.back());
    }
    const std::vector<Offer> offers = list_offers(live, rules);
    std::vector<Beam> next;
    for (size_t place = 0; place < offers.size() && next.size() < rules.beams; ++place) {
      const auto& [score, token, parent] = offers[place];
      if (!std::count(rules.ends.begin(), rules.ends.end(), token)) {
        next.push_back({{parent->hypothesis.tokens, score}, parent->path, {}});
        next.back().hypothesis.tokens.push_back(token);
      } else if (place < rules.beams) {
        done.push_back({parent->hypothesis.tokens, score, true});
      }
    }
    live = std::move(next);
    std::stable_sort(done.begin(), done.end(), better);
    done.resize(std::min(done.size(), rules.beams));
    if (!live.empty() && step < rules.max_tokens && done.size() == rules.beams) {
      const size_t length = rules.stopping == Search::never && rules.length_penalty > 0 ? rules.max_tokens : step;
      if (rules.stopping == Search::early || rank_at(live[0].hypothesis.score, length) <= rank(done.back()))
        live.clear();
    }
    const auto agrees = [&](const Hypothesis& each) {
      return each.tokens.size() > shown && each.tokens[shown] == live[0].hypothesis.tokens[shown];
    };
    while (rules.on_token && !live.empty() && shown < step && std::all_of(done.begin(), done.end(), agrees) &&
           std::all_of(live.begin(), live.end(), [&](const Beam& beam) { return agrees(beam.hypothesis); })) {
      rules.on_token(live[0].hypothesis.tokens[shown++]);
    }
  }
  for (const Beam& beam : live) done.push_back(beam.hypothesis);
  const Hypothesis best = done.empty() ? Hypothesis() : *std::min_element(done.begin(), done.end(), better);
  while (rules.on_token && shown < best.tokens.size()) rules.on_token(best.tokens[shown++]);
  return best;
}

}  // namespace npuport
