// Loads a custom operator, and runs one as a stage of its own.
#include "operator.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "engine.h"
#include "message.h"

namespace npuport {
namespace {

constexpr const char* this_platform =
#if defined(__ANDROID__)
    "android-"
#elif defined(__linux__)
    "linux-"
#else
    "other-"
#endif
#if defined(__aarch64__)
    "aarch64";
#elif defined(__x86_64__)
    "x86_64";
#else
    "other";
#endif

class OperatorEngine : public Engine {
 public:
  OperatorEngine(const Bundle& bundle, const Stage& stage)
      : stage_(stage), call_(stage.operators[0]), library_(bundle, call_.name) {
    const std::vector<Json> operands = stage.options["operands"].items(), results = stage.options["results"].items();
    if (operands.size() != call_.inputs.size() || results.size() != call_.outputs.size()) damaged();
    const std::string_view weights = stage.weights.empty() ? "" : bundle.file(stage.weights);
    for (size_t at = 0; at < operands.size(); ++at) {
      if (operands[at].is_text()) {
        operands_.push_back({place_of(operands[at].text()), {}});
        continue;
      }
      // A copy, since an APK need not align its files.
      const Tensor constant(Type::float32, call_.inputs[at]);
      const uint64_t start = operands[at].integer(), held = weights.size() / sizeof(float);
      if (start > held || constant.size() > held - start) damaged();
      std::memcpy(constant.bytes(), weights.data() + start * sizeof(float), constant.byte_size());
      operands_.push_back({0, constant});
    }
    for (const Json& result : results) wanted_.push_back(!result.is_null());
    if (size_t(std::count(wanted_.begin(), wanted_.end(), true)) != stage.outputs.size()) damaged();
  }

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) override {
    std::vector<void*> memory;
    for (const auto& [place, constant] : operands_) {
      const Tensor& tensor = constant ? *constant : inputs[place];
      if (tensor.type() != Type::float32 || tensor.shape() != call_.inputs[memory.size()]) damaged();
      memory.push_back(tensor.bytes());
    }
    std::vector<Tensor> all, outputs;
    for (const Shape& shape : call_.outputs) memory.push_back(all.emplace_back(Type::float32, shape).bytes());
    library_.run(call_, memory);
    for (size_t at = 0; at < all.size(); ++at) {
      if (wanted_[at]) outputs.push_back(all[at]);
    }
    return outputs;
  }

 private:
  [[noreturn]] void damaged() const { fail(Error::input, "The operands of stage ", stage_.name, " are damaged."); }

  size_t place_of(const std::string& name) const {
    for (size_t at = 0; at < stage_.inputs.size(); ++at) {
      if (stage_.inputs[at].name == name) return at;
    }
    damaged();
  }

  const Stage& stage_;
  const Call& call_;
  const OperatorLibrary library_;
  // The place of an input of the stage, or a constant.
  std::vector<std::pair<size_t, std::optional<Tensor>>> operands_;
  std::vector<bool> wanted_;
};

}  // namespace

OperatorLibrary::OperatorLibrary(const Bundle& bundle, const std::string& name) {
  // Code cannot be loaded from memory, so there the system looks for the file among the application's libraries.
  path_ = "librkcst_" + name + ".so";
  if (!bundle.folder().empty()) {
    const Json built = bundle.manifest()["operators"][name]["libraries"][this_platform];
    if (built.is_null()) {
      fail(Error::missing, "The bundle has no build of the operator ", name, " for ", this_platform,
           ". For Android, set ANDROID_NDK_HOME and convert again.");
    }
    bundle.file(built.text());
    path_ = bundle.folder() + "/" + built.text();
  }
  void* opened = dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!opened) fail(Error::missing, "Cannot load the operator ", name, ": ", dlerror());
  handle_ = {opened, dlclose};
  run_ = function<void(const int32_t*, const void*)>("npuport_run");
  if (function<int32_t()>("npuport_signature")() != bundle.manifest()["operators"][name]["signature"].integer()) {
    fail(Error::input, path_, " was built from another version of the package than this bundle was converted with.");
  }
}

void* OperatorLibrary::symbol(const char* name) const {
  void* found = dlsym(handle_.get(), name);
  if (!found) fail(Error::input, path_, " is no operator's library: it lacks ", name, ".");
  return found;
}

void OperatorLibrary::run(const Call& call, const std::vector<void*>& tensors) const {
  struct Memory {
    void* base;
    uint64_t offset, size;
  };
  std::vector<Memory> memory;
  for (void* tensor : tensors) memory.push_back({tensor, 0, 0});
  run_(call.settings.data(), memory.data());
}

std::shared_ptr<Engine> open_operator(const Bundle& bundle, const Stage& stage, const EngineOptions&) {
  return std::make_shared<OperatorEngine>(bundle, stage);
}

}  // namespace npuport
