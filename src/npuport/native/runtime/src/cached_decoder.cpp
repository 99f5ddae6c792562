// As npuport/tasks/generation/decoder.py.
#include <algorithm>
#include <cmath>

#include "npuport/generator.h"
#include "token_rows.h"

namespace npuport {

CachedDecoder::CachedDecoder(Model model, const Json& step, const Tensors& memory)
    : model_(std::move(model)),
      tokens_(open_table(model_.bundle(), step["table"].text())),
      pasts_(step["pasts"].integers()),
      heads_(step["heads"].integer()),
      head_size_(step["head_size"].integer()),
      capacity_(step["capacity"].integer()) {
  if (step["has_positions"].boolean()) positions_ = open_table(model_.bundle(), "position_embeddings.npy");
  for (const auto& [name, tensor] : memory) {
    const Shape& shape = tensor.shape();
    inputs_[name] = shape.size() == 4 ? tensor.reshaped({shape[1], shape[2], shape[3]}) : tensor;
    if (name.rfind("cross", 0) == 0) cache_[name.substr(5)].resize(count_of({heads_, head_size_}));
  }
}

Scores CachedDecoder::extend(Rows& path, int64_t token) {
  const int64_t count = path.size();
  if (count >= capacity_) fail(Error::input, "The decoder of this bundle takes up to ", capacity_, " tokens.");
  for (const int64_t row : path) {
    if (row < 1 || row >= rows_) fail(Error::input, "This path is not one of this decoder's.");
  }
  // The padding comes first, so that each token keeps its distance from the new one.
  const auto bucket = std::lower_bound(pasts_.begin(), pasts_.end(), count);
  const int64_t length = bucket == pasts_.end() ? std::max<int64_t>(count, 1) : *bucket, padding = length - count;
  std::vector<float> mask(length);
  std::fill_n(mask.begin(), padding, hidden_score);
  inputs_["mask"] = {std::move(mask), {1, length}};
  inputs_["token"] = look_up(tokens_, {token}, 1);
  if (positions_.size()) inputs_["position"] = look_up(positions_, {count}, 1);
  for (const auto& [name, rows] : cache_) {
    float* const past = (inputs_["past" + name] = Tensor(Type::float32, {heads_, length, head_size_})).data<float>();
    for (int64_t head = 0; head < heads_; ++head) {
      for (int64_t at = 0; at < count; ++at) {
        const float* const from = &rows[(path[at] * heads_ + head) * head_size_];
        std::copy_n(from, head_size_, past + (head * length + padding + at) * head_size_);
      }
    }
  }
  const Tensors outputs = model_.run(inputs_, "decoder");
  for (auto& [name, rows] : cache_) {
    const Tensor added = outputs.at("new" + name).reshaped({heads_, head_size_});
    rows.insert(rows.end(), added.data<float>(), added.data<float>() + added.size());
  }
  path.push_back(rows_++);
  const Tensor& logits = outputs.at("logits");
  const float *const first = logits.data<float>(), *const last = first + logits.size();
  if (!std::all_of(first, last, [](float each) { return std::isfinite(each); })) {
    fail(Error::failed, "The model gave NaN or infinity.");
  }
  return {first, last};
}

}  // namespace npuport
