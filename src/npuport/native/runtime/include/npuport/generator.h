// The generation loop for a bundle with a cached decoder. It gives the tokens that Python's `generate` gives.
#pragma once

#include "npuport/frame.h"
#include "npuport/model.h"

namespace npuport {

using Tokens = std::vector<int64_t>;
// A sequence, as the rows of the cache that its tokens have made.
using Rows = std::vector<int64_t>;
using Scores = std::vector<float>;

class StepDecoder {
 public:
  virtual ~StepDecoder() = default;
  // Adds a token to the path, and returns the logits of what follows.
  virtual Scores extend(Rows& path, int64_t token) = 0;
};

// Beams share the rows of their common past. One thread at a time may use it.
class CachedDecoder : public StepDecoder {
 public:
  // `step` is the task's setting of that name. `memory` is the encoder's outputs, with a mask if they are padded.
  CachedDecoder(Model model, const Json& step, const Tensors& memory);
  Scores extend(Rows& path, int64_t token) override;

 private:
  Model model_;
  Tensors inputs_;
  Tensor tokens_, positions_;
  std::vector<int64_t> pasts_;
  int64_t heads_, head_size_, capacity_, rows_ = 1;
  // By the end of a tensor's name. Row 0 is the padding.
  std::map<std::string, std::vector<float>> cache_;
};

struct Hypothesis {
  // Without the token that ends it.
  Tokens tokens;
  // The sum of the log-probabilities.
  double score = 0;
  bool ended = false;
};

// The fields have the meanings that they have in a generation config of transformers.
struct Search {
  Tokens ends;
  size_t max_tokens = 0, beams = 1;
  double length_penalty = 1;
  enum { by_best_so_far, early, never } stopping = by_best_so_far;
  // Turns the logits that follow these tokens into their log-probabilities, with -infinity for a token that is banned.
  std::function<void(Scores&, const Tokens&)> score;
  // Gets each token of the result, as soon as that is certain.
  std::function<void(int64_t)> on_token;
};

void log_softmax(Scores& logits);

// Continues `path`, whose logits are given. One beam is greedy search.
Hypothesis search(StepDecoder& decoder, Rows path, Scores logits, const Search& rules);

struct GeneratorOptions {
  // With 0, the model's generation config decides.
  size_t max_tokens = 0, beams = 0;
  std::function<void(int64_t)> on_token;
};

// For a bundle whose task is `generate`. Its tokenizer.json turns text into tokens and back. A result that has not
// `ended` has reached the limit of tokens.
class Generator {
 public:
  explicit Generator(Model model);

  // For a text model: the tokenizer's tokens, with its special ones. More than the bundle takes is an error.
  Hypothesis generate(const Tokens& input, const GeneratorOptions& options = {}) const;
  // For an image model.
  Hypothesis generate(const Frame& frame, const GeneratorOptions& options = {}) const;

 private:
  Hypothesis decode(const Tensors& memory, const GeneratorOptions& options) const;

  Model model_;
  Json task_;
};

}  // namespace npuport
