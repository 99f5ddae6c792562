// The decoder of a Whisper bundle before format version 5, which takes token ids.
#pragma once

#include <npuport/generator.h>

#include <algorithm>
#include <cmath>

// Keeps the keys and values of every token that it is fed, after a row of zeros that no token sees.
class BatchDecoder : public npuport::StepDecoder {
 public:
  BatchDecoder(npuport::Model model, const npuport::Json& settings, npuport::Tensors memory)
      : model_(std::move(model)),
        inputs_(std::move(memory)),
        heads_(settings["heads"].integer()),
        head_size_(settings["head_size"].integer()) {
    for (const auto& [name, _] : inputs_) cache_[name.substr(name.find('_'))].resize(heads_ * head_size_);
  }

  npuport::Scores extend(npuport::Rows& path, int64_t token) override {
    inputs_["tokens"] = {npuport::Tokens{token}, {1}};
    inputs_["positions"] = {npuport::Tokens{int64_t(path.size())}, {1}};
    inputs_["scored"] = {npuport::Tokens{0}, {1}};
    path.push_back(rows_);
    std::vector<float> mask(rows_ + 1, -1e9);
    for (const int64_t row : path) mask.at(row) = 0;
    inputs_["mask"] = {mask, {1, rows_ + 1}};
    for (auto& [name, past] : cache_) {
      inputs_["past" + name] = npuport::Tensor::view(npuport::Type::float32, {rows_, heads_, head_size_}, past.data());
    }
    const npuport::Tensors outputs = model_.run(inputs_, "decoder");
    for (auto& [name, past] : cache_) {
      const npuport::Tensor& added = outputs.at("new" + name);
      past.insert(past.end(), added.data<float>(), added.data<float>() + added.size());
    }
    ++rows_;
    const std::vector<double> logits = outputs.at("logits").values();
    if (!std::all_of(logits.begin(), logits.end(), [](double each) { return std::isfinite(each); })) {
      throw npuport::Error(npuport::Error::failed, "The model gave NaN or infinity.");
    }
    return {logits.begin(), logits.end()};
  }

 private:
  npuport::Model model_;
  npuport::Tensors inputs_;
  int64_t heads_, head_size_, rows_ = 1;
  std::map<std::string, std::vector<float>> cache_;
};
