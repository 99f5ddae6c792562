// As `Generator` and `ConfigRules` in npuport/tasks/generation.
#include "npuport/generator.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "image.h"
#include "internals.h"
#include "token_rows.h"

namespace npuport {
namespace {

class ConfigRules {
 public:
  ConfigRules(const Json& config, const Search& search) : config_(config), search_(search) {}

  void operator()(Scores& scores, const Tokens& tokens) const {
    const auto at = [&](int64_t token) -> float& {
      if (token < 0 || size_t(token) >= scores.size()) fail(Error::input, "manifest.json names the token ", token, ".");
      return scores[token];
    };
    const auto ban = [&](const Tokens& banned) {
      for (const int64_t token : banned) at(token) = -INFINITY;
    };
    const auto force = [&](const Json& token) {
      if (!token.is_null()) std::fill(scores.begin(), scores.end(), -INFINITY), at(token.integer()) = 0;
    };
    Tokens fed = {config_["decoder_start_token_id"].integer()};
    fed.insert(fed.end(), tokens.begin(), tokens.end());
    if (search_.beams > 1) log_softmax(scores);
    const auto penalty = float(config_["repetition_penalty"].number());
    for (const int64_t token : std::set(fed.begin(), fed.end())) at(token) *= at(token) < 0 ? penalty : 1 / penalty;
    const size_t size = config_["no_repeat_ngram_size"].integer();
    for (size_t start = 0; size && size <= fed.size() - start; ++start) {
      if (std::equal(fed.end() - (size - 1), fed.end(), fed.begin() + start)) ban({fed[start + size - 1]});
    }
    if (int64_t(tokens.size()) < config_["min_new_tokens"].integer()) ban(search_.ends);
    if (tokens.empty()) force(config_["forced_bos_token_id"]);
    if (tokens.size() + 1 == search_.max_tokens) force(config_["forced_eos_token_id"]);
    ban(config_["suppress_tokens"].integers());
    if (tokens.size() == !config_["forced_bos_token_id"].is_null()) ban(config_["begin_suppress_tokens"].integers());
    if (config_["renormalize_logits"].boolean()) log_softmax(scores);
  }

 private:
  Json config_;
  const Search& search_;
};

}  // namespace

Generator::Generator(Model model) : model_(std::move(model)), task_(Internals::task_of(model_, "generate")) {}

Hypothesis Generator::generate(const Tokens& input, const GeneratorOptions& options) const {
  if (!task_["picture"].is_null()) fail(Error::input, "This model takes an image, and it was given tokens.");
  const int64_t count = input.size(), limit = task_["settings"]["input_limit"].integer();
  if (count < 1 || count > limit) {
    fail(Error::input, "The input has ", count, " tokens, and the bundle takes from 1 to ", limit, ".");
  }
  const std::vector<int64_t> lengths = task_["settings"]["input_lengths"].integers();
  const auto bucket = std::lower_bound(lengths.begin(), lengths.end(), count);
  const int64_t length = bucket == lengths.end() ? count : *bucket;
  Tensors inputs = {{"tokens", look_up(open_table(model_.bundle(), "token_embeddings.npy"), input, length)}};
  std::vector<float> mask(count, 1), added(count);
  mask.resize(length), added.resize(length, hidden_score);
  if (!lengths.empty()) inputs["mask"] = {mask, {1, length}};
  Tensors memory = model_.run(inputs, "encoder");
  if (!lengths.empty()) memory["memory_mask"] = {added, {1, length}};
  return decode(memory, options);
}

Hypothesis Generator::generate(const Frame& given, const GeneratorOptions& options) const {
  if (task_["picture"].is_null()) fail(Error::input, "This model takes tokens, and it was given an image.");
  const Frame frame = check_frame(given);
  Preprocessor preprocessor(task_["picture"]);
  const Placement& at = preprocessor.place(frame);
  std::vector<uint8_t> pixels(3 * size_t(at.canvas_width) * at.canvas_height);
  preprocessor.draw(frame, {pixels.data(), 3 * size_t(at.canvas_width)});
  const Tensor input = preprocessor.make_input(1);
  preprocessor.normalise(pixels.data(), input);
  return decode(model_.run({{task_["picture"]["input"].text(), input}}, "encoder"), options);
}

Hypothesis Generator::decode(const Tensors& memory, const GeneratorOptions& options) const {
  const Json config = task_["settings"]["search"], step = task_["settings"]["step"], early = config["early_stopping"];
  Search rules;
  rules.ends = config["eos_token_id"].integers();
  rules.max_tokens = options.max_tokens ? options.max_tokens : config["max_new_tokens"].integer();
  rules.beams = options.beams ? options.beams : config["num_beams"].integer();
  rules.length_penalty = config["length_penalty"].number();
  rules.stopping = early.is_text() ? Search::never : early.boolean() ? Search::early : Search::by_best_so_far;
  rules.score = ConfigRules(config, rules), rules.on_token = options.on_token;
  if (const size_t most = step["capacity"].integer(); rules.max_tokens > most) {
    fail(Error::input, "This bundle writes up to ", most, " tokens, not ", rules.max_tokens, ".");
  }
  CachedDecoder decoder(model_, step, memory);
  Rows path;
  Scores logits = decoder.extend(path, config["decoder_start_token_id"].integer());
  Hypothesis best = search(decoder, std::move(path), std::move(logits), rules);
  best.ended &= config["forced_eos_token_id"].is_null() || best.tokens.size() + 1 < rules.max_tokens;
  return best;
}

}  // namespace npuport
