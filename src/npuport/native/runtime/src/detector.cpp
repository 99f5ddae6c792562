#include "npuport/detector.h"

#include "decoder.h"
#include "internals.h"

namespace npuport {
namespace {

// The place of each of these tensors among the stage's outputs. Empty if it lacks one.
std::vector<size_t> find_outputs(const Stage& stage, const std::vector<std::string>& names) {
  std::vector<size_t> places;
  for (const std::string& name : names) {
    const auto is_it = [&](const Wire& wire) { return wire.name == name && wire.shape == wire.engine.shape; };
    const auto found = std::find_if(stage.outputs.begin(), stage.outputs.end(), is_it);
    if (found == stage.outputs.end()) return {};
    places.push_back(found - stage.outputs.begin());
  }
  return places;
}

// The results of the head convolutions are decoded where each bucket's first stage returns them.
Decoder choose_decoder(const Graph& graph, const Json& task, const DetectorOptions& options) {
  if (const Json settings = task["settings"]["raw"]; !settings.is_null()) {
    Decoder raw(settings, task["labels"], options);
    const auto returns = [&](const Bucket& bucket) { return !find_outputs(bucket.stages.at(0), raw.names()).empty(); };
    if (std::all_of(graph.buckets.begin(), graph.buckets.end(), returns)) return raw;
  }
  return Decoder(task["settings"], task["labels"], options);
}

}  // namespace

struct Detector::State {
  State(Model opened, const Json& task, const DetectorOptions& options)
      : model(std::move(opened)),
        input_name(task["picture"]["input"].text()),
        preprocessor(task["picture"]),
        decoder(choose_decoder(Internals::graph_of(model), task, options)),
        tensors(decoder.names().size()) {
    const Graph& graph = Internals::graph_of(model);
    const auto shape = graph.buckets[0].shapes.find(input_name);
    if (shape == graph.buckets[0].shapes.end() || shape->second.size() != 4) {
      fail(Error::input, "manifest.json is damaged: \"", input_name, "\" is no image input.");
    }
    image_shape = shape->second;
    batch = std::max<int64_t>(image_shape[0], 1);
    const Stage& stage = graph.buckets[0].stages.at(0);
    places = find_outputs(stage, decoder.names());
    if (graph.buckets.size() == 1 && !places.empty() && stage.prologue.steps.empty() && preprocessor.takes_pixels()) {
      engine = Internals::first_engine_of(model);
      direct = engine->direct_io();
    }
  }

  // The frame is drawn into the NPU's memory, and the results are read there.
  std::vector<Detection> detect_directly(const Frame& frame, const Placement& at) {
    const std::lock_guard<std::mutex> lock(direct->mutex());
    const Canvas canvas = direct->canvas();
    const size_t size = canvas.stride * at.canvas_height;
    const bool imported = frame.dma_fd >= 0 && batch == 1 && frame.stride == canvas.stride && frame.size == size;
    if (!imported) preprocessor.draw(frame, canvas);
    const auto* const pixels = imported ? static_cast<const uint8_t*>(frame.data) : canvas.pixels;
    Internals::watch_of(model).check_pixels(input_name, pixels, size);
    direct->run(imported ? &frame : nullptr);
    for (size_t index = 0; index < places.size(); ++index) tensors[index] = direct->output(places[index]);
    return decoder.decode(tensors, at);
  }

  std::vector<Detection> detect_through_model(const Frame& frame, const Placement& at) {
    const size_t stride = 3 * size_t(at.canvas_width);
    if (input_height != at.canvas_height || input_width != at.canvas_width) {
      inputs.insert_or_assign(input_name, preprocessor.make_input(batch));
      canvas.resize(preprocessor.takes_pixels() ? 0 : stride * at.canvas_height);
      input_height = at.canvas_height, input_width = at.canvas_width;
    }
    const Tensor& input = inputs.begin()->second;
    preprocessor.draw(frame, {canvas.empty() ? input.data<uint8_t>() : canvas.data(), stride});
    if (!canvas.empty()) preprocessor.normalise(canvas.data(), input);
    const Tensors outputs = Internals::run_until(model, inputs, decoder.names());
    for (size_t index = 0; index < tensors.size(); ++index) {
      const auto found = outputs.find(decoder.names()[index]);
      if (found == outputs.end()) fail(Error::input, "This bundle lacks the output \"", decoder.names()[index], "\".");
      tensors[index] = Storage::of(found->second, batch);
    }
    return decoder.decode(tensors, at);
  }

  Model model;
  std::string input_name;
  Preprocessor preprocessor;
  Decoder decoder;
  std::vector<Storage> tensors;
  Shape image_shape;
  int64_t batch = 1;

  std::shared_ptr<Engine> engine;
  DirectIo* direct = nullptr;
  std::vector<size_t> places;

  Tensors inputs;
  std::vector<uint8_t> canvas;
  int input_height = 0, input_width = 0;
};

Detector::Detector(Model model, DetectorOptions options)
    : state_(new State(model, Internals::task_of(model, "detect"), options)) {}
Detector::Detector(Detector&&) noexcept = default;
Detector& Detector::operator=(Detector&&) noexcept = default;
Detector::~Detector() = default;

std::vector<Detection> Detector::detect(const Frame& given) {
  const Frame frame = check_frame(given);
  const Placement& at = state_->preprocessor.place(frame);
  const Shape& shape = state_->image_shape;
  const bool directly = state_->direct && shape[1] == at.canvas_height && shape[2] == at.canvas_width && shape[3] == 3;
  return directly ? state_->detect_directly(frame, at) : state_->detect_through_model(frame, at);
}

}  // namespace npuport
