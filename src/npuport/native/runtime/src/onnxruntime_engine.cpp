// Runs a CPU stage in ONNX Runtime.
#include <onnxruntime_cxx_api.h>

#include <algorithm>

#include "engine.h"
#include "message.h"

namespace npuport {
namespace {

// In the order of Type.
constexpr ONNXTensorElementDataType onnx_types[] = {
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,   ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,   ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,  ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE};

Ort::Env& environment() {
  if (!OrtGetApiBase()->GetApi(ORT_API_VERSION)) {
    fail(Error::missing, "This program was built for ONNX Runtime 1.", ORT_API_VERSION, ", and found the older ",
         OrtGetApiBase()->GetVersionString(), ".");
  }
  // Never destroyed, because a static Model may outlive it.
  static auto* const shared = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "npuport");
  return *shared;
}

class OnnxRuntimeEngine : public Engine {
 public:
  OnnxRuntimeEngine(const Bundle& bundle, const Stage& stage, const Options& options) : stage_(stage) {
    Ort::Env& shared = environment();
    Ort::SessionOptions settings;
    settings.SetIntraOpNumThreads(options.threads);
    // Spinning threads would take the cores from whatever runs between two calls.
    settings.AddConfigEntry("session.intra_op.allow_spinning", "0");
    if (!stage.options["optimise"].boolean(true)) settings.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
    if (!stage.weights.empty()) {
      const std::string_view weights = bundle.file(stage.weights);
      settings.AddExternalInitializersFromFilesInMemory({stage.weights.substr(stage.weights.rfind('/') + 1)},
                                                        {const_cast<char*>(weights.data())}, {weights.size()});
    }
    const std::string_view model = bundle.file(stage.file);
    session_ = Ort::Session(shared, model.data(), model.size(), settings);
    for (const Wire& wire : stage.inputs) input_names_.push_back(wire.engine.name.c_str());
    for (const Wire& wire : stage.outputs) output_names_.push_back(wire.engine.name.c_str());
  }

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) override try {
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    std::vector<Ort::Value> values;
    for (const Tensor& input : inputs) {
      values.push_back(Ort::Value::CreateTensor(memory, input.bytes(), input.byte_size(), input.shape().data(),
                                                input.shape().size(), onnx_types[int(input.type())]));
    }
    std::vector<Tensor> outputs;
    for (Ort::Value& value : session_.Run(Ort::RunOptions(), input_names_.data(), values.data(), values.size(),
                                          output_names_.data(), output_names_.size())) {
      const auto held = std::make_shared<Ort::Value>(std::move(value));
      const auto form = held->GetTensorTypeAndShapeInfo();
      const Port& port = stage_.outputs[outputs.size()].engine;
      if (form.GetElementType() != onnx_types[int(port.type)]) {
        fail(Error::failed, "Stage ", stage_.name, " did not return \"", port.name, "\" as ", name_of(port.type), ".");
      }
      outputs.push_back(Tensor::view(port.type, form.GetShape(), held->GetTensorMutableData<void>(), held));
    }
    return outputs;
  } catch (const Ort::Exception& error) {
    fail(Error::failed, "ONNX Runtime failed in stage ", stage_.name, ": ", error.what());
  }

 private:
  const Stage& stage_;
  Ort::Session session_{nullptr};
  std::vector<const char*> input_names_, output_names_;
};

}  // namespace

std::shared_ptr<Engine> open_onnxruntime(const Bundle& bundle, const Stage& stage, const EngineOptions& options) try {
  return std::make_shared<OnnxRuntimeEngine>(bundle, stage, options);
} catch (const Ort::Exception& error) {
  fail(Error::failed, "ONNX Runtime ", Ort::GetVersionString(), " cannot load ", stage.file, ": ", error.what());
}

}  // namespace npuport
