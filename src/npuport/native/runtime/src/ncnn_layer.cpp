// This file is compiled without RTTI. ncnn's builds for Android have none, so a subclass of ncnn::Layer that had it
// would not link. It must not create an Error or any other class with virtual functions that other files share.
#include "ncnn_layer.h"

#include <layer.h>

namespace npuport {
namespace {

class OperatorLayer : public ncnn::Layer {
 public:
  explicit OperatorLayer(const OperatorLayers& all) : all_(all) {}

  int load_param(const ncnn::ParamDict& parameters) override {
    const size_t number = parameters.get(0, 0);
    call_ = number < all_.calls.size() ? &all_.calls[number] : nullptr;
    return call_ ? 0 : -1;
  }

  using ncnn::Layer::forward;
  int forward(const std::vector<ncnn::Mat>& inputs, std::vector<ncnn::Mat>& outputs,
              const ncnn::Option& options) const override try {
    if (!call_ || inputs.size() != call_->inputs.size() || outputs.size() != call_->outputs.size()) return -1;
    std::vector<void*> memory;
    for (const ncnn::Mat& mat : inputs) {
      const bool flat = mat.dims == 1 && mat.elemsize == sizeof(float) && mat.elempack == 1;
      if (!flat || size_t(mat.w) != count_of(call_->inputs[memory.size()])) return -1;
      memory.push_back(mat.data);
    }
    for (size_t at = 0; at < outputs.size(); ++at) {
      outputs[at].create(int(count_of(call_->outputs[at])), sizeof(float), options.blob_allocator);
      if (outputs[at].empty()) return -100;
      memory.push_back(outputs[at].data);
    }
    all_.libraries.at("cst" + call_->name).run(*call_, memory);
    return 0;
  } catch (...) {
    // Those builds have no exceptions either, so none may pass through ncnn.
    return -1;
  }

 private:
  const OperatorLayers& all_;
  const Call* call_ = nullptr;
};

}  // namespace

void OperatorLayers::register_with(ncnn::Net& net) {
  const auto create = [](void* self) -> ncnn::Layer* { return new OperatorLayer(*static_cast<OperatorLayers*>(self)); };
  for (const auto& library : libraries) net.register_custom_layer(library.first.c_str(), create, nullptr, this);
}

}  // namespace npuport
