// driver BUNDLE MODE INPUT.npz...: calls the library as an application does, and prints each result as a line of JSON.
#include <npuport/model.h>

#include <fstream>
#include <future>
#include <iostream>

#include "npz.h"
#ifdef WITH_NCNN
#include <net.h>

ncnn::Layer* create_negate(void*);
#endif

using namespace npuport;

std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void print(const Tensors& outputs) {
  std::cout << "{" << listed(outputs, [](const auto& each) {
    const auto& [name, tensor] = each;
    const auto number = [](double value) { return joined("\"", std::hexfloat, value, "\""); };
    return joined(Json::quoted(name), ": [\"", name_of(tensor.type()), "\", ", to_string(tensor.shape()), ", [",
                  listed(tensor.values(), number), "]]");
  }) << "}\n";
}

// Each file lies at an odd address.
Bundle from_memory(const std::string& folder) {
  return Bundle([folder](const std::string& path) {
    const auto held = std::make_shared<std::string>(" " + contents_of(folder + "/" + path));
    return File{std::string_view(*held).substr(1), held};
  });
}

// The clones are made while the first model runs, and outlive it.
void in_threads(std::optional<Model> first, const std::vector<Tensors>& feeds) {
  const auto repeated = [](Model model, const Tensors& feed) {
    for (int turn = 0; turn < 20; ++turn) model.run(feed);
    return model.run(feed);
  };
  std::vector<std::future<Tensors>> results;
  for (size_t at = 0; at < feeds.size(); ++at) {
    const int core = first->bundle().manifest()["target"].text() == "rk3588" ? 1 << at % 3 : 0;
    results.push_back(std::async(std::launch::async, repeated, at < 2 ? *first : first->clone(core), feeds[at]));
  }
  first.reset();
  for (auto& result : results) print(result.get());
}

int main(int count, char** words) try {
  const std::string folder = words[1], mode = words[2];
  std::vector<Tensors> feeds;
  for (int at = 3; at < count; ++at) feeds.push_back(NpzReader(contents_of(words[at]), words[at]).read());
  Options options;
  options.zero_copy = mode != "copying";
  options.plugins = mode != "apart";
  options.strict = mode == "strict";
#ifdef WITH_NCNN
  if (mode == "negate") {
    options.prepare_ncnn = [](ncnn::Net& net) { net.register_custom_layer("Negate", create_negate); };
  }
  if (mode == "arithmetic") {
    options.prepare_ncnn = [](ncnn::Net& net) {
      std::cout << (net.opt.use_fp16_arithmetic || net.opt.use_fp16_storage ? "fp16\n" : "fp32\n");
    };
  }
  ncnn::Net* last_net = nullptr;
  if (mode == "vulkan") {
    options.prepare_ncnn = [&](ncnn::Net& net) { (last_net = &net)->opt.use_vulkan_compute = true; };
    const Model model(folder, options);
    for (const ncnn::Layer* layer : last_net->layers()) {
      std::cout << layer->featmask << ":" << layer->top_shapes[0].dims << " ";
    }
    return std::cout << last_net->opt.use_fp16_storage, 0;
  }
#endif
  if (mode == "threads") return in_threads(Model(folder), feeds), 0;
  const Model model(mode == "memory" ? from_memory(folder) : Bundle(folder), options);
  if (mode == "stream") {
    Stream stream(model);
    for (const Tensors& feed : feeds) feed.empty() ? stream.reset() : print(stream.run(feed));
  } else {
    for (const Tensors& feed : feeds) print(model.run(feed));
  }
} catch (const Error& error) {
  std::cerr << error.what() << "\n";
  return error.kind();
}
