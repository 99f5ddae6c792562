// Runs a plugin as the vendor's manual says: float32 tensors at offsets in DMA buffers, for which memory files stand in.
// With RKNN_DOUBLE_OPENCL a GPU plugin runs on this machine's OpenCL, and only ARM's import call is doubled.
#pragma once
#include <rknn_custom_op.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef RKNN_DOUBLE_OPENCL
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>
#endif

#include <list>
#include <memory>
#include <mutex>
#include <tuple>

#include "model.h"
#include "rules.h"

class DmaBuffer {
 public:
  DmaBuffer(const Form& form, uint32_t index, int offset) {
    Form plain = form;
    plain.type = "float32", plain.layout = "plain", plain.gap = 0;
    tensor.attr = plain.attributes(index, plain.format_if_4d(RKNN_TENSOR_NCHW));
    tensor.mem.offset = offset, tensor.mem.size = tensor.attr.size, tensor.mem.fd = memfd_create("tensor", 0);
    size_ = offset + tensor.mem.size + margin;
    require(ftruncate(tensor.mem.fd, size_) == 0, "there is no memory for a tensor");
    tensor.mem.virt_addr = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, tensor.mem.fd, 0);
    std::memset(bytes(), 0xff, size_);
  }
  DmaBuffer(const DmaBuffer&) = delete;

  ~DmaBuffer() {
    const auto untouched = [](const unsigned char* start, size_t count) {
      return size_t(std::count(start, start + count, 0xff)) == count;
    };
    require(untouched(bytes(), tensor.mem.offset) && untouched(bytes() + size_ - margin, margin),
            "a plugin writes outside its tensor");
    munmap(bytes(), size_);
    close(tensor.mem.fd);
  }

  float* values() const { return reinterpret_cast<float*>(bytes() + tensor.mem.offset); }

  rknn_custom_op_tensor tensor = {};

 private:
  static constexpr int margin = 256;
  unsigned char* bytes() const { return static_cast<unsigned char*>(tensor.mem.virt_addr); }
  size_t size_;
};

#ifdef RKNN_DOUBLE_OPENCL
class Gpu {
 public:
  // Of the plugin whose callback is running in this thread.
  static inline thread_local Gpu* current;

  Gpu(const rknn_custom_op& plugin, rknn_gpu_op_context& handed) {
    static std::mutex starting;
    const std::lock_guard<std::mutex> lock(starting);
    cl_platform_id platform;
    cl_device_id device;
    require(!clGetPlatformIDs(1, &platform, nullptr) && !clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr),
            "this machine has no OpenCL device");
    handed.cl_context = context_ = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    handed.cl_command_queue = queue_ = clCreateCommandQueue(context_, device, 0, nullptr);
    const char* source = plugin.cl_kernel_source;
    const size_t size = plugin.cl_source_size;
    const cl_program program = clCreateProgramWithSource(context_, 1, &source, &size, nullptr);
    require(size && !clBuildProgram(program, 1, &device, plugin.cl_build_options, nullptr, nullptr),
            "the OpenCL source does not compile");
    require((handed.cl_kernel = kernel_ = clCreateKernel(program, plugin.cl_kernel_name, nullptr)), "no such kernel");
    clReleaseProgram(program);
  }
  Gpu(const Gpu&) = delete;

  ~Gpu() {
    clReleaseKernel(kernel_), clReleaseCommandQueue(queue_);
    for (const auto& [buffer, memory, size] : imported_) {
      // OpenCL's own threads drop their references a moment after the queue has finished.
      cl_uint holders = 0;
      for (int wait = 0; holders != 1; usleep(1000)) {
        require(++wait < 5000, "an imported buffer is never released");
        clGetMemObjectInfo(buffer, CL_MEM_REFERENCE_COUNT, sizeof holders, &holders, nullptr);
      }
      clReleaseMemObject(buffer), munmap(memory, size);
    }
    clReleaseContext(context_);
  }

  cl_mem import(cl_context context, cl_mem_flags flags, int descriptor, size_t size, cl_int* status) {
    struct stat file;
    require(context == context_ && !fstat(descriptor, &file) && size <= size_t(file.st_size), "no such DMA buffer");
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    const cl_mem buffer = clCreateBuffer(context, flags | CL_MEM_USE_HOST_PTR, size, memory, status);
    clRetainMemObject(buffer);
    imported_.emplace_back(buffer, memory, size);
    return buffer;
  }

 private:
  cl_context context_;
  cl_command_queue queue_;
  cl_kernel kernel_;
  std::vector<std::tuple<cl_mem, void*, size_t>> imported_;
};

cl_mem clImportMemoryARM(cl_context context, cl_mem_flags flags, const cl_import_properties_arm* properties,
                         void* memory, size_t size, cl_int* status) {
  require(properties[0] == CL_IMPORT_TYPE_ARM && properties[1] == CL_IMPORT_TYPE_DMA_BUF_ARM && !properties[2],
          "only DMA buffers are imported");
  if (fails("clImportMemoryARM")) return *status = CL_INVALID_OPERATION, nullptr;
  return Gpu::current->import(context, flags, *static_cast<int*>(memory), size, status);
}
#else
struct Gpu {
  static inline thread_local Gpu* current;
  Gpu(const rknn_custom_op&, rknn_gpu_op_context&) { require(false, "this build of the double has no OpenCL"); }
};
#endif

// The one node of a model file that names an operator.
class OperatorNode {
 public:
  OperatorNode(const rknn_custom_op& plugin, const ModelFile& model) : plugin_(plugin), inputs_(model.inputs.size()) {
    for (const auto* forms : {&model.inputs, &model.outputs}) {
      for (size_t at = 0; at < forms->size(); ++at) {
        tensors_.push_back(buffers_.emplace_back((*forms)[at], at, 68 + 24 * tensors_.size()).tensor);
      }
    }
    context_.target = plugin.target, context_.internal_ctx = reinterpret_cast<uintptr_t>(&model);
    if (plugin.target == RKNN_TARGET_TYPE_GPU) gpu_ = std::make_unique<Gpu>(plugin, context_.gpu_ctx);
    ready_ = accepts(plugin.init);
  }

  ~OperatorNode() {
    if (plugin_.destroy) plugin_.destroy(&context_);
  }

  bool run(const std::vector<Values>& inputs, std::vector<Values>& outputs) {
    auto buffer = buffers_.begin();
    for (const Values& values : inputs) std::copy(values.begin(), values.end(), buffer++->values());
    if (!ready_ || !accepts(plugin_.prepare) || !accepts(plugin_.compute)) return false;
    for (; buffer != buffers_.end(); ++buffer) {
      outputs.emplace_back(buffer->values(), buffer->values() + buffer->tensor.attr.n_elems);
    }
    return true;
  }

 private:
  bool accepts(decltype(rknn_custom_op::compute) callback) {
    Gpu::current = gpu_.get();
    return !callback || !callback(&context_, tensors_.data(), inputs_, &tensors_[inputs_], tensors_.size() - inputs_);
  }

  const rknn_custom_op plugin_;
  const size_t inputs_;
  std::list<DmaBuffer> buffers_;
  std::vector<rknn_custom_op_tensor> tensors_;
  rknn_custom_op_context context_ = {};
  std::unique_ptr<Gpu> gpu_;
  bool ready_ = false;
};
