// The built-in operators, from which programs are made. npuport/runtime/steps.py has the same ones in Python.
// Tensors are float32. A bool is held as 0 or 1, and an index as a whole number.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <tuple>

#include "message.h"
#include "npuport/tensor.h"

namespace npuport {
namespace steps {

using Attributes = std::vector<int64_t>;
using Operands = std::vector<Tensor>;
using Kernel = std::function<Tensor(const Attributes&, const Operands&)>;

inline void expect(bool holds) {
  if (!holds) fail(Error::input, "manifest.json is damaged: a step of a program does not fit its tensors.");
}

// A tensor seen as [outer, size, inner] around one axis.
struct Axis {
  Axis(const Attributes& attributes, const Shape& shape) {
    expect(attributes.size() == 1 && uint64_t(attributes[0]) < shape.size());
    index = size_t(attributes[0]), size = size_t(shape[index]);
    for (size_t at = 0; at < shape.size(); ++at) (at < index ? outer : inner) *= at == index ? 1 : size_t(shape[at]);
  }

  Shape resize(Shape shape, int64_t length) const { return shape[index] = length, shape; }

  size_t index, size, outer = 1, inner = 1;
};

// The distance between neighbours along each axis, counted among `rank` axes. It is 0 where the tensor is broadcast.
inline std::vector<size_t> find_strides(const Shape& shape, size_t rank) {
  std::vector<size_t> strides(rank);
  size_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const size_t size = size_t(shape[shape.size() - back]);
    strides[rank - back] = size == 1 ? 0 : stride;
    stride *= size;
  }
  return strides;
}

inline Shape broadcast(Shape left, Shape right) {
  if (left.size() < right.size()) std::swap(left, right);
  for (size_t back = 1; back <= right.size(); ++back) {
    int64_t &size = left[left.size() - back], other = right[right.size() - back];
    expect(size == other || size == 1 || other == 1);
    if (size == 1) size = other;
  }
  return left;
}

// Visits each position of `shape` in row-major order, with its offset in each of N tensors.
template <size_t N, class Visit>
void walk(const Shape& shape, const std::array<std::vector<size_t>, N>& strides, Visit visit) {
  std::array<size_t, N> offsets{};
  Shape position(shape.size());
  for (size_t left = count_of(shape); left; --left) {
    visit(offsets);
    for (size_t axis = shape.size(); axis--;) {
      for (size_t each = 0; each < N; ++each) offsets[each] += strides[each][axis];
      if (++position[axis] < shape[axis]) break;
      for (size_t each = 0; each < N; ++each) offsets[each] -= strides[each][axis] * size_t(shape[axis]);
      position[axis] = 0;
    }
  }
}

template <size_t N, class Function>
Kernel elementwise(Function function) {
  return [function](const Attributes&, const Operands& operands) {
    expect(operands.size() == N);
    Shape shape;
    for (const Tensor& operand : operands) shape = broadcast(shape, operand.shape());
    std::array<std::vector<size_t>, N> strides;
    std::array<const float*, N> sources;
    for (size_t each = 0; each < N; ++each) {
      strides[each] = find_strides(operands[each].shape(), shape.size());
      sources[each] = operands[each].data<float>();
    }
    const Tensor result(Type::float32, shape);
    float* target = result.data<float>();
    walk(shape, strides, [&](const std::array<size_t, N>& offsets) {
      std::array<float, N> values;
      for (size_t each = 0; each < N; ++each) values[each] = sources[each][offsets[each]];
      *target++ = float(std::apply(function, values));
    });
    return result;
  };
}

inline Tensor reshape(const Attributes& sizes, const Operands& operands) {
  expect(operands.size() == 1 && count_of(sizes) == operands[0].size());
  return operands[0].reshaped(sizes);
}

inline Tensor transpose(const Attributes& order, const Operands& operands) {
  Attributes axes(order.size());
  std::iota(axes.begin(), axes.end(), 0);
  expect(operands.size() == 1 && operands[0].shape().size() == order.size() &&
         std::is_permutation(order.begin(), order.end(), axes.begin()));
  const std::vector<size_t> before = find_strides(operands[0].shape(), order.size());
  Shape shape;
  std::array<std::vector<size_t>, 1> strides;
  for (const int64_t axis : order) shape.push_back(operands[0].shape()[axis]), strides[0].push_back(before[axis]);
  const Tensor result(Type::float32, shape);
  const float* source = operands[0].data<float>();
  float* target = result.data<float>();
  walk(shape, strides, [&](const auto& offsets) { *target++ = source[offsets[0]]; });
  return result;
}

inline Tensor concat(const Attributes& attributes, const Operands& operands) {
  expect(!operands.empty());
  const Axis axis(attributes, operands[0].shape());
  int64_t length = 0;
  for (const Tensor& operand : operands) {
    length += Axis(attributes, operand.shape()).size;
    expect(axis.resize(operand.shape(), axis.size) == operands[0].shape());
  }
  const Tensor result(Type::float32, axis.resize(operands[0].shape(), length));
  float* target = result.data<float>();
  for (size_t row = 0; row < axis.outer; ++row) {
    for (const Tensor& operand : operands) {
      const size_t count = operand.size() / axis.outer;
      target = std::copy_n(operand.data<float>() + row * count, count, target);
    }
  }
  return result;
}

inline Tensor gather(const Attributes& attributes, const Operands& operands) {
  expect(operands.size() == 2 && operands[1].shape().size() == 1);
  const Axis axis(attributes, operands[0].shape());
  std::vector<size_t> indices;
  for (const double index : operands[1].values()) {
    if (!(index >= -double(axis.size) && index < double(axis.size))) {
      fail(Error::input, "The index ", index, " is outside an axis of size ", axis.size, ".");
    }
    indices.push_back(size_t(index < 0 ? index + double(axis.size) : index));
  }
  const Tensor result(Type::float32, axis.resize(operands[0].shape(), indices.size()));
  const float* source = operands[0].data<float>();
  float* target = result.data<float>();
  for (size_t row = 0; row < axis.outer; ++row, source += axis.size * axis.inner) {
    for (const size_t index : indices) target = std::copy_n(source + index * axis.inner, axis.inner, target);
  }
  return result;
}

// `function` takes the first value along the axis, their number, and the distance between them.
template <class Function>
Kernel reduction(Function function) {
  return [function](const Attributes& attributes, const Operands& operands) {
    expect(operands.size() == 1 && operands[0].size());
    const Axis axis(attributes, operands[0].shape());
    const Tensor result(Type::float32, axis.resize(operands[0].shape(), 1));
    const float* source = operands[0].data<float>();
    float* target = result.data<float>();
    for (size_t row = 0; row < axis.outer; ++row, source += axis.size * axis.inner) {
      for (size_t at = 0; at < axis.inner; ++at) *target++ = float(function(source + at, axis.size, axis.inner));
    }
    return result;
  };
}

inline double add_up(const float* values, size_t count, size_t stride) {
  double total = 0;
  for (size_t at = 0; at < count; ++at) total += values[at * stride];
  return total;
}

// The first of the largest values. As in NumPy, NaN is larger than any number.
inline size_t find_largest(const float* values, size_t count, size_t stride) {
  size_t best = 0;
  for (size_t at = 1; at < count && !std::isnan(values[best * stride]); ++at) {
    if (!(values[at * stride] <= values[best * stride])) best = at;
  }
  return best;
}

inline Tensor multiply_matrices(const Attributes&, const Operands& operands) {
  expect(operands.size() == 2 && operands[0].shape().size() >= 2 && operands[1].shape().size() >= 2);
  const Shape &left = operands[0].shape(), &right = operands[1].shape();
  expect(left.back() == right.end()[-2]);
  const size_t rows = size_t(left.end()[-2]), depth = size_t(left.back()), columns = size_t(right.back());
  const Shape left_batch(left.begin(), left.end() - 2), right_batch(right.begin(), right.end() - 2);
  const Shape batch = broadcast(left_batch, right_batch);
  Shape shape = batch;
  shape.insert(shape.end(), {left.end()[-2], right.back()});
  const Tensor result(Type::float32, shape);
  float* target = result.data<float>();
  walk<2>(batch, {find_strides(left_batch, batch.size()), find_strides(right_batch, batch.size())}, [&](auto offsets) {
    const float* factor = operands[0].data<float>() + offsets[0] * rows * depth;
    const float* matrix = operands[1].data<float>() + offsets[1] * depth * columns;
    for (size_t row = 0; row < rows; ++row, target += columns) {
      for (size_t at = 0; at < depth; ++at) {
        const float weight = *factor++;
        for (size_t column = 0; column < columns; ++column) target[column] += weight * matrix[at * columns + column];
      }
    }
  });
  return result;
}

// How a convolution's kernel moves along the rows (0) or the columns (1).
struct Sweep {
  Sweep(const Attributes& attributes, size_t axis, int64_t size, int64_t taps)
      : size(size), stride(attributes[axis]), dilation(attributes[2 + axis]), pad(attributes[4 + axis]) {
    const int64_t room = size + pad + attributes[6 + axis] - (taps - 1) * dilation - 1;
    expect(stride > 0 && room >= 0);
    count = room / stride + 1;
  }

  // For the results from `first` up to `last`, a tap reads the input at `result * stride + shift`, and not padding.
  struct Span {
    int64_t first, last, shift;
  };

  Span span(int64_t tap) const {
    const int64_t shift = tap * dilation - pad;
    const auto reach = [&](int64_t at) { return std::clamp<int64_t>((at - shift + stride - 1) / stride, 0, count); };
    return {reach(0), reach(size), shift};
  }

  int64_t size, stride, dilation, pad, count;
};

// NCHW. The attributes are the strides, dilations and pads in ONNX's order; the shapes give the groups.
inline Tensor convolve(const Attributes& attributes, const Operands& operands) {
  const auto is_small = [](int64_t number) { return number >= 0 && number < 1 << 24; };
  expect(attributes.size() == 8 && std::all_of(attributes.begin(), attributes.end(), is_small) && operands.size() == 3);
  const Shape &input = operands[0].shape(), &kernel = operands[1].shape();
  expect(input.size() == 4 && kernel.size() == 4 && operands[0].size() && operands[1].size());
  const int64_t filters = kernel[0], depth = kernel[1], groups = input[1] / depth;
  expect(groups * depth == input[1] && filters % groups == 0 && int64_t(operands[2].size()) == filters);
  const Sweep down(attributes, 0, input[2], kernel[2]), across(attributes, 1, input[3], kernel[3]);
  const Tensor result(Type::float32, {input[0], filters, down.count, across.count});
  const size_t stride = size_t(across.stride);
  for (int64_t plane = 0; plane < input[0] * filters; ++plane) {
    const int64_t filter = plane % filters, first = plane / filters * input[1] + filter / (filters / groups) * depth;
    const float* weights = operands[1].data<float>() + filter * depth * kernel[2] * kernel[3];
    float* sums = result.data<float>() + plane * down.count * across.count;
    std::fill_n(sums, down.count * across.count, operands[2].data<float>()[filter]);
    for (int64_t tap = 0; tap < depth * kernel[2] * kernel[3]; ++tap) {
      const float* channel = operands[0].data<float>() + (first + tap / (kernel[2] * kernel[3])) * input[2] * input[3];
      const Sweep::Span rows = down.span(tap / kernel[3] % kernel[2]), columns = across.span(tap % kernel[3]);
      if (columns.first >= columns.last) continue;
      const size_t count = size_t(columns.last - columns.first);
      const float weight = weights[tap];
      for (int64_t y = rows.first; y < rows.last; ++y) {
        const float* source = channel + (y * down.stride + rows.shift) * input[3];
        source += columns.first * across.stride + columns.shift;
        float* target = sums + y * across.count + columns.first;
        for (size_t x = 0; x < count; ++x) target[x] += weight * source[x * stride];
      }
    }
  }
  return result;
}

}  // namespace steps

inline const steps::Kernel& find_kernel(const std::string& op) {
  using namespace steps;
  static const std::map<std::string, Kernel> kernels = {
      {"Reshape", reshape},
      {"Transpose", transpose},
      {"Concat", concat},
      {"Gather", gather},
      {"Conv", convolve},
      {"MatMul", multiply_matrices},
      {"ReduceSum", reduction(add_up)},
      {"ReduceMax", reduction([](const float* x, size_t n, size_t gap) { return x[find_largest(x, n, gap) * gap]; })},
      {"ArgMax", reduction(find_largest)},
      {"Add", elementwise<2>(std::plus<float>())},
      {"Sub", elementwise<2>(std::minus<float>())},
      {"Mul", elementwise<2>(std::multiplies<float>())},
      {"Div", elementwise<2>(std::divides<float>())},
      {"Pow", elementwise<2>([](float x, float y) { return std::pow(x, y); })},
      {"Max", elementwise<2>([](float x, float y) { return x > y || std::isnan(x) ? x : y; })},
      {"Min", elementwise<2>([](float x, float y) { return x < y || std::isnan(x) ? x : y; })},
      {"Equal", elementwise<2>(std::equal_to<float>())},
      {"Greater", elementwise<2>(std::greater<float>())},
      {"Where", elementwise<3>([](float mask, float x, float y) { return mask != 0 ? x : y; })},
      {"Cos", elementwise<1>([](float x) { return std::cos(x); })},
      {"Erf", elementwise<1>([](float x) { return std::erf(x); })},
      {"Exp", elementwise<1>([](float x) { return std::exp(x); })},
      {"Floor", elementwise<1>([](float x) { return std::floor(x); })},
      {"Log", elementwise<1>([](float x) { return std::log(x); })},
      {"Sigmoid", elementwise<1>([](float x) { return 1 / (1 + std::exp(-x)); })},
      {"Sin", elementwise<1>([](float x) { return std::sin(x); })},
      {"Sqrt", elementwise<1>([](float x) { return std::sqrt(x); })},
      {"Tanh", elementwise<1>([](float x) { return std::tanh(x); })},
  };
  const auto found = kernels.find(op);
  if (found == kernels.end()) {
    fail(Error::input, "The bundle has the built-in operator ", op, ", which needs a newer `npuport native`.");
  }
  return found->second;
}

}  // namespace npuport
