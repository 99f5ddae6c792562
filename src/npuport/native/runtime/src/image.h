// Prepares frames for a model, as npuport/tasks/pictures.py does.
#pragma once

#include <array>

#include "npuport/detector.h"

namespace npuport {

// Where a frame lies in the model's input.
struct Placement {
  int frame_width = 0, frame_height = 0, canvas_width = 0, canvas_height = 0, width = 0, height = 0, left = 0, top = 0;

  Point move(double x, double y) const;
  Point move_inside(double x, double y) const;
};

// RGB pixels of the model's size.
struct Canvas {
  uint8_t* pixels;
  size_t stride;
};

// The frame with its stride, its chroma offset and the size that it really needs. Throws if it is not that large.
Frame check_frame(Frame frame);

// RGB pixels without padding.
struct Image {
  Image(int columns, int rows) : width(columns), height(rows), pixels(3 * size_t(columns) * rows) {}
  uint8_t* at(int x, int y) { return &pixels[3 * (size_t(y) * width + x)]; }
  const uint8_t* at(int x, int y) const { return &pixels[3 * (size_t(y) * width + x)]; }
  Frame frame() const { return check_frame({PixelFormat::rgb, pixels.data(), pixels.size(), width, height}); }

  int width, height;
  std::vector<uint8_t> pixels;
};

// As OpenCV's INTER_LINEAR does it. The frame has been checked.
Image resize(const Frame& frame, int width, int height);

class Preprocessor {
 public:
  // Only to `place` and `draw`: it stretches frames to this size, by linear interpolation.
  Preprocessor(int width, int height)
      : sizes_{{height, width}}, type_(Type::uint8), smooth_(false), planar_(false), bgr_(false) {}
  // Takes the manifest's task.picture.
  explicit Preprocessor(const Json& picture);

  // These allocate only when the frames change their size.
  const Placement& place(const Frame& frame);
  void draw(const Frame& frame, Canvas canvas);
  // Orders, scales and lays out a canvas without padding, as the first image of `input`.
  void normalise(const uint8_t* pixels, const Tensor& input) const;

  Tensor make_input(int64_t batch) const;
  // Whether a canvas is the model's input as it is.
  bool takes_pixels() const { return takes_pixels_; }

 private:
  // The source pixels from which each pixel along one axis is made.
  struct Filter {
    size_t taps = 0;
    std::vector<int> first, weights;
    bool only_picks = false;
  };

  static Filter make_linear(int from, int to);
  static Filter make_smooth(int from, int to);
  template <class Reader>
  void resize_linear(Reader read_row, Canvas target);
  template <class Reader>
  void resize_smooth(Reader read_row, Canvas target);

  std::vector<Shape> sizes_;
  std::string letterbox_;
  Type type_;
  bool smooth_, planar_, bgr_, takes_pixels_ = false;
  // By the model's channel: the value of each level.
  std::array<std::array<float, 256>, 3> levels_;
  Placement at_;
  Filter across_, down_;
  std::vector<int> rows_;
  std::vector<uint8_t> narrowed_;
};

}  // namespace npuport
