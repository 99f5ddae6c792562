// Reads the text in a frame, with a bundle whose task is `ocr`. It follows the steps of Python's `ocr`.
#pragma once

#include "npuport/detector.h"

namespace npuport {

struct TextLine {
  // In UTF-8.
  std::string text;
  // The mean probability of its characters.
  float score;
  // In the pixels of the frame, clockwise from the top left.
  std::array<Point, 4> corners;
};

// It spreads the tiles and the lines of a page over all NPU cores. Any thread may use it.
class TextReader {
 public:
  // Lines with a score below the threshold are left out.
  explicit TextReader(const Model& model, float threshold = 0.5f);

  // In rows from the top, and within a row from the left.
  std::vector<TextLine> read(const Frame& frame) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace npuport
