// Looks up tokens and positions in the tables that a bundle holds as .npy files.
#pragma once

#include "npuport/bundle.h"
#include "npz.h"

namespace npuport {

// What an attention mask adds to the score of a place that is left out.
constexpr float hidden_score = -1e4;

// It lasts as long as the bundle.
inline Tensor open_table(const Bundle& bundle, const std::string& name) {
  const Tensor table = NpzReader(bundle.file(name), name).view_npy();
  if (table.shape().size() != 2) fail(Error::input, name, " is not a table.");
  return table;
}

// Of the shape (1, length, width), with zeros after the rows.
inline Tensor look_up(const Tensor& table, const std::vector<int64_t>& rows, int64_t length) {
  const int64_t count = table.shape()[0], width = table.shape()[1];
  const size_t size = width * size_of(table.type());
  const Tensor found(table.type(), {1, length, width});
  for (size_t at = 0; at < rows.size(); ++at) {
    if (rows[at] < 0 || rows[at] >= count) fail(Error::input, "There is no token ", rows[at], " among ", count, ".");
    std::memcpy(static_cast<char*>(found.bytes()) + at * size, static_cast<char*>(table.bytes()) + rows[at] * size,
                size);
  }
  return found.as(Type::float32);
}

}  // namespace npuport
