// The start of your own program. It runs each graph of a bundle once, on its first golden input.
#include <npuport/golden.h>
#include <npuport/model.h>

#include <iostream>

// For a copy of the bundle that has no golden samples. A dynamic axis gets the size 1, which the model may refuse.
npuport::Tensors make_zeros(const npuport::Model& model, const std::string& graph) {
  const npuport::Json fields = model.bundle().manifest()["graphs"][graph];
  npuport::Tensors inputs;
  for (const npuport::Port& port : model.inputs(graph)) {
    if (!fields["constants"][port.name].is_null()) continue;
    npuport::Shape shape;
    for (const npuport::Json& size : fields["buckets"].items()[0]["shapes"][port.name].items()) {
      shape.push_back(size.is_null() ? 1 : size.integer());
    }
    inputs[port.name] = npuport::Tensor(port.type, shape);
  }
  return inputs;
}

int main(int count, char** words) try {
  if (count != 2) throw npuport::Error(npuport::Error::input, "Usage: app BUNDLE");
  const npuport::Model model(words[1]);
  const npuport::Bundle& bundle = model.bundle();
  for (const auto& field : bundle.manifest()["graphs"].fields()) {
    const std::string& graph = field.first;
    const bool golden = npuport::has_golden(bundle, graph);
    if (!golden) std::cerr << "The bundle has no golden samples here, so " << graph << " runs on zeros.\n";
    // Put your own numbers at inputs[name].data<float>(), or wrap your memory with Tensor::view.
    npuport::Tensors inputs =
        golden ? npuport::read_golden_inputs(bundle, npuport::list_golden(bundle, graph)[0]) : make_zeros(model, graph);
    for (const auto& [name, tensor] : model.run(inputs, graph)) {
      std::cout << name << ": " << name_of(tensor.type()) << " " << npuport::to_string(tensor.shape()) << "\n";
    }
  }
} catch (const npuport::Error& error) {
  std::cerr << "error: " << error.what() << "\n";
  return error.kind();
}
