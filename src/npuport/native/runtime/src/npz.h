// Reads golden samples and tables: .npy and uncompressed .npz files of little-endian arrays, as npuport writes them.
#pragma once

#include <cstdlib>
#include <cstring>

#include "message.h"
#include "npuport/tensor.h"

namespace npuport {

class NpzReader {
 public:
  NpzReader(std::string_view bytes, std::string name) : rest_(bytes), name_(std::move(name)) {}

  // An array's own header gives its size, so the members are walked in order and the zip's directory is not needed.
  Tensors read() {
    Tensors tensors;
    while (take(4) == "PK\3\4") {
      take(4);
      expect(number(2) == 0);
      take(16);
      const size_t name_size = number(2), extra_size = number(2);
      const std::string_view member = take(name_size);
      take(extra_size);
      tensors.emplace(member.substr(0, member.rfind(".npy")), array());
    }
    return tensors;
  }

  // The array of a .npy file, where it lies. Its values need not be aligned.
  Tensor view_npy() { return array(false); }

 private:
  Tensor array(bool copies = true) {
    expect(take(6) == "\x93NUMPY");
    const bool first_version = take(2)[0] == 1;
    const std::string header(take(number(first_version ? 2 : 4)));
    const auto after = [&](const char* key) {
      expect(header.find(key) != header.npos);
      return header.c_str() + header.find(key) + std::strlen(key);
    };
    const char* form = after("'descr': '");
    expect(std::strlen(form) > 2 && form[0] != '>');
    const std::map<char, std::string> kinds = {{'f', "float"}, {'i', "int"}, {'u', "uint"}, {'b', "bool"}};
    expect(kinds.count(form[1]));
    const Type type = type_named(kinds.at(form[1]) + (form[1] == 'b' ? "" : std::to_string(8 * std::atoi(form + 2))));

    Shape shape;
    char* end = nullptr;
    for (const char* at = after("'shape': ("); std::isdigit(*at); at = end + std::strspn(end, ", ")) {
      shape.push_back(std::strtoll(at, &end, 10));
    }
    if (!copies) {
      expect(*after("'fortran_order': ") == 'F' && count_of(shape) <= rest_.size() / size_of(type));
      return Tensor::view(type, shape, const_cast<char*>(rest_.data()));
    }
    const Tensor tensor(type, shape);
    const char* from = take(tensor.byte_size()).data();
    if (*after("'fortran_order': ") == 'T') {
      from_columns(from, tensor);
    } else {
      std::memcpy(tensor.bytes(), from, tensor.byte_size());
    }
    return tensor;
  }

  // NumPy saves a transposed array with its first axis running fastest.
  static void from_columns(const char* from, const Tensor& tensor) {
    const size_t width = size_of(tensor.type());
    for (size_t at = 0; at < tensor.size(); ++at) {
      size_t rest = at, place = 0;
      for (const int64_t size : tensor.shape()) place = place * size + rest % size, rest /= size;
      std::memcpy(static_cast<char*>(tensor.bytes()) + place * width, from + at * width, width);
    }
  }

  void expect(bool holds) const {
    if (!holds) fail(Error::input, name_, " is not an uncompressed .npz or .npy file of numbers.");
  }

  std::string_view take(size_t size) {
    expect(size <= rest_.size());
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  size_t number(size_t size) {
    uint32_t value = 0;
    std::memcpy(&value, take(size).data(), size);
    return value;
  }

  std::string_view rest_;
  std::string name_;
};

}  // namespace npuport
