#include "image.h"

#include <cstring>
#include <utility>

#include "message.h"
#include "numbers.h"

namespace npuport {
namespace {

constexpr int64_t most_pixels = 120'000'000;
constexpr uint8_t letterbox_grey = 114;
// The fixed-point weights of OpenCV and of Pillow. With the same rounding, the model gets the same pixels as in Python.
constexpr int linear_bits = 11, smooth_bits = 22;

using Rgb = std::array<int, 3>;

Rgb from_yuv(int y, int u, int v) {
  constexpr int bits = 20;
  const auto fixed = [](double factor) { return int(factor * (1 << bits)); };
  const auto level = [](int sum) { return std::clamp(sum >> bits, 0, 255); };
  const int light = std::max(y - 16, 0) * fixed(1.164) + (1 << (bits - 1));
  u -= 128, v -= 128;
  return {level(light + fixed(1.596) * v), level(light - fixed(0.813) * v - fixed(0.391) * u),
          level(light + fixed(2.018) * u)};
}

// Calls `action` with a function that takes a row's number, and returns one that reads a pixel of that row.
template <class Action>
void with_reader(const Frame& frame, Action action) {
  const auto* const data = static_cast<const uint8_t*>(frame.data);
  const size_t stride = frame.stride;
  if (frame.format == PixelFormat::nv12) {
    return action([=, chroma = data + frame.chroma_offset](int y) {
      return [row = data + y * stride, pairs = chroma + y / 2 * stride](int x) {
        return from_yuv(row[x], pairs[x & ~1], pairs[x | 1]);
      };
    });
  }
  if (frame.format == PixelFormat::yuyv) {
    return action([=](int y) {
      return [row = data + y * stride](int x) { return from_yuv(row[2 * x], row[x / 2 * 4 + 1], row[x / 2 * 4 + 3]); };
    });
  }
  action([=, red = frame.format == PixelFormat::bgr ? 2 : 0](int y) {
    return [=, row = data + y * stride](int x) { return Rgb{row[3 * x + red], row[3 * x + 1], row[3 * x + 2 - red]}; };
  });
}

}  // namespace

Point Placement::move(double x, double y) const {
  return {float((x - left) * frame_width / width), float((y - top) * frame_height / height)};
}

Point Placement::move_inside(double x, double y) const {
  const Point point = move(x, y);
  return {std::clamp(point.x, 0.f, float(frame_width)), std::clamp(point.y, 0.f, float(frame_height))};
}

Frame check_frame(Frame frame) {
  if (!frame.data || frame.width < 1 || frame.height < 1 || int64_t(frame.width) * frame.height > most_pixels) {
    fail(Error::input, "A frame needs data and from 1 to ", most_pixels, " pixels, and this one is ", frame.width, "x",
         frame.height, frame.data ? "." : " without data.");
  }
  const bool nv12 = frame.format == PixelFormat::nv12, yuyv = frame.format == PixelFormat::yuyv;
  const uint64_t even = frame.width + frame.width % 2, row = nv12 ? even : yuyv ? 2 * even : 3 * uint64_t(frame.width);
  if (!frame.stride) frame.stride = row;
  if (frame.stride < row || frame.stride > INT32_MAX) {
    fail(Error::input, "A row of this frame has ", row, " bytes, and its stride is ", frame.stride, ".");
  }
  const uint64_t stride = frame.stride, chroma = frame.chroma_offset ? frame.chroma_offset : stride * frame.height;
  uint64_t needed = stride * (frame.height - 1) + row;
  if (nv12 && (chroma < needed || (frame.chroma_offset && chroma > frame.size))) {
    fail(Error::input, "The chroma of this frame cannot start at byte ", chroma, ".");
  }
  if (nv12) needed = chroma + stride * ((frame.height - 1) / 2) + row;
  if (frame.size < needed) {
    fail(Error::input, "A frame of ", frame.width, "x", frame.height, " in this format needs ", needed,
         " bytes, and has ", frame.size, ".");
  }
  frame.size = needed, frame.chroma_offset = chroma;
  return frame;
}

Image resize(const Frame& frame, int width, int height) {
  Image image(width, height);
  Preprocessor preprocessor(width, height);
  preprocessor.place(frame);
  preprocessor.draw(frame, {image.pixels.data(), 3 * size_t(width)});
  return image;
}

Preprocessor::Preprocessor(const Json& picture)
    : letterbox_(picture["letterbox"].is_null() ? "" : picture["letterbox"].text()),
      type_(type_named(picture["dtype"].text())),
      smooth_(picture["resample"].text() == "bilinear"),
      planar_(picture["layout"].text() == "nchw"),
      bgr_(picture["bgr"].boolean()) {
  const bool linear = smooth_ || picture["resample"].text() == "linear";
  if (!linear || picture["channels"].integer() != 3 || !picture["crop_from"].is_null()) {
    fail(Error::input, "The C++ runtime prepares only colour images, with linear resizing and no crop.");
  }
  const auto damaged = [] { fail(Error::input, "manifest.json is damaged: the image has no size, mean or std."); };
  for (const Json& each : picture["sizes"].items()) {
    const Shape& size = sizes_.emplace_back(each.integers());
    if (size.size() != 2 || std::min(size[0], size[1]) < 1 || size[0] > most_pixels / size[1]) damaged();
  }
  const std::vector<Json> means = picture["mean"].items(), deviations = picture["std"].items();
  if (sizes_.empty() || means.empty() || deviations.empty()) damaged();
  takes_pixels_ = type_ == Type::uint8 && !planar_ && !bgr_;
  for (size_t channel = 0; channel < 3; ++channel) {
    const auto mean = float(means[channel % means.size()].number());
    const auto deviation = float(deviations[channel % deviations.size()].number());
    for (int level = 0; level < 256; ++level) levels_[channel][level] = (float(level) - mean) / deviation;
    takes_pixels_ &= mean == 0 && deviation == 1;
  }
}

const Placement& Preprocessor::place(const Frame& frame) {
  const double width = frame.width, height = frame.height;
  if (at_.frame_width != frame.width || at_.frame_height != frame.height) {
    const auto distance = [&](const Shape& size) {
      return std::abs(std::log(double(size[0]) / height)) + std::abs(std::log(double(size[1]) / width));
    };
    const auto nearer = [&](const Shape& one, const Shape& other) { return distance(one) < distance(other); };
    const Shape& size = *std::min_element(sizes_.begin(), sizes_.end(), nearer);
    Placement at = {frame.width, frame.height, int(size[1]), int(size[0]), int(size[1]), int(size[0])};
    if (!letterbox_.empty()) {
      const bool centred = letterbox_ == "centre";
      const double ratio = std::min(at.height / height, at.width / width);
      const auto whole = [&](double side) { return std::max(int(centred ? std::nearbyint(side) : side), 1); };
      at.width = whole(width * ratio), at.height = whole(height * ratio);
      if (centred) at.left = (at.canvas_width - at.width) / 2, at.top = (at.canvas_height - at.height) / 2;
    }
    const auto make = smooth_ ? make_smooth : make_linear;
    across_ = make(frame.width, at.width), down_ = make(frame.height, at.height);
    rows_.resize(6 * size_t(at.width));
    narrowed_.resize(smooth_ ? 3 * size_t(at.width) * frame.height : 0);
    at_ = at;
  }
  const bool fits = frame.width == at_.canvas_width && frame.height == at_.canvas_height;
  if (frame.dma_fd >= 0 && !(fits && frame.format == PixelFormat::rgb)) {
    fail(Error::input, "A DMA buffer must hold RGB at the model's size, ", at_.canvas_width, "x", at_.canvas_height,
         ", and this one is ", frame.width, "x", frame.height, frame.format == PixelFormat::rgb ? "" : " and not RGB",
         ". Leave dma_fd at -1 to have it converted.");
  }
  return at_;
}

// OpenCV's INTER_LINEAR takes the two nearest pixels, however much the image shrinks.
Preprocessor::Filter Preprocessor::make_linear(int from, int to) {
  Filter filter{2, {}, {}, true};
  for (int at = 0; at < to; ++at) {
    const float centre = std::clamp(float((at + 0.5) * from / to - 0.5), 0.f, float(from - 1));
    const int first = std::min(int(centre), from - 1), share = int(std::lrint((centre - first) * (1 << linear_bits)));
    const int second = first + 1 < from ? share : 0;
    filter.first.push_back(first);
    filter.weights.insert(filter.weights.end(), {(1 << linear_bits) - second, second});
    filter.only_picks &= !second;
  }
  return filter;
}

// Pillow's bilinear filter widens as the image shrinks.
Preprocessor::Filter Preprocessor::make_smooth(int from, int to) {
  const double scale = double(from) / to, reach = std::max(scale, 1.0);
  Filter filter{std::min<size_t>(2 * size_t(std::ceil(reach)) + 1, from), {}, {}, false};
  for (int at = 0; at < to; ++at) {
    const double centre = (at + 0.5) * scale - 0.5;
    const int first = std::clamp(int(std::floor(centre - reach)) + 1, 0, from - int(filter.taps));
    const auto weight = [&](size_t tap) { return std::max(1 - std::abs(first + int(tap) - centre) / reach, 0.0); };
    double total = 0;
    for (size_t tap = 0; tap < filter.taps; ++tap) total += weight(tap);
    for (size_t tap = 0; tap < filter.taps; ++tap) {
      filter.weights.push_back(int(std::lround(weight(tap) / total * (1 << smooth_bits))));
    }
    filter.first.push_back(first);
  }
  return filter;
}

template <class Reader>
void Preprocessor::resize_linear(Reader read_row, Canvas target) {
  const int width = at_.width, *const first = across_.first.data(), *const weights = across_.weights.data();
  // An even row of the frame is kept in the first buffer, and an odd one in the second.
  int kept[2] = {-1, -1};
  const auto narrow = [&](int y) -> const int* {
    int* const row = &rows_[y % 2 * 3 * size_t(width)];
    if (std::exchange(kept[y % 2], y) == y) return row;
    const auto read = read_row(y);
    for (int x = 0; x < width; ++x) {
      const int near = weights[2 * x], far = weights[2 * x + 1];
      const Rgb left = read(first[x]), right = read(first[x] + (far != 0));
      for (int at = 0; at < 3; ++at) row[3 * x + at] = (left[at] * near + right[at] * far) >> 4;
    }
    return row;
  };
  for (int y = 0; y < at_.height; ++y) {
    uint8_t* const out = target.pixels + y * target.stride;
    const int near = down_.weights[2 * y], far = down_.weights[2 * y + 1];
    if (across_.only_picks && !far) {
      const auto read = read_row(down_.first[y]);
      for (int x = 0; x < width; ++x) {
        const Rgb pixel = read(first[x]);
        for (int at = 0; at < 3; ++at) out[3 * x + at] = uint8_t(pixel[at]);
      }
      continue;
    }
    const int *const upper = narrow(down_.first[y]), *const lower = narrow(down_.first[y] + (far != 0));
    for (int at = 0; at < 3 * width; ++at) {
      out[at] = uint8_t(((near * upper[at] >> 16) + (far * lower[at] >> 16) + 2) >> 2);
    }
  }
}

template <class Reader>
void Preprocessor::resize_smooth(Reader read_row, Canvas target) {
  constexpr int half = 1 << (smooth_bits - 1);
  const auto level = [](int sum) { return uint8_t(std::min(sum >> smooth_bits, 255)); };
  const size_t length = 3 * size_t(at_.width);
  uint8_t* out = narrowed_.data();
  for (int y = 0; y < at_.frame_height; ++y) {
    const auto read = read_row(y);
    for (int x = 0; x < at_.width; ++x) {
      Rgb sums = {half, half, half};
      for (size_t tap = 0; tap < across_.taps; ++tap) {
        const Rgb pixel = read(across_.first[x] + int(tap));
        for (int at = 0; at < 3; ++at) sums[at] += pixel[at] * across_.weights[x * across_.taps + tap];
      }
      for (const int sum : sums) *out++ = level(sum);
    }
  }
  for (int y = 0; y < at_.height; ++y) {
    int* const sums = rows_.data();
    std::fill_n(sums, length, half);
    for (size_t tap = 0; tap < down_.taps; ++tap) {
      const uint8_t* const row = &narrowed_[(down_.first[y] + tap) * length];
      const int weight = down_.weights[y * down_.taps + tap];
      for (size_t at = 0; at < length; ++at) sums[at] += row[at] * weight;
    }
    std::transform(sums, sums + length, target.pixels + y * target.stride, level);
  }
}

void Preprocessor::draw(const Frame& frame, Canvas canvas) {
  const size_t length = 3 * size_t(at_.canvas_width), before = 3 * size_t(at_.left), inner = 3 * size_t(at_.width);
  for (int y = 0; y < at_.canvas_height; ++y) {
    uint8_t* const row = canvas.pixels + y * canvas.stride;
    const bool margin = y < at_.top || y >= at_.top + at_.height;
    std::memset(row, letterbox_grey, margin ? length : before);
    if (!margin) std::memset(row + before + inner, letterbox_grey, length - before - inner);
  }
  const Canvas inside = {canvas.pixels + at_.top * canvas.stride + before, canvas.stride};
  with_reader(frame, [&](auto reader) { smooth_ ? resize_smooth(reader, inside) : resize_linear(reader, inside); });
}

void Preprocessor::normalise(const uint8_t* pixels, const Tensor& input) const {
  const size_t count = size_t(at_.canvas_width) * at_.canvas_height;
  with_type(type_, input.bytes(), [&](auto* values) {
    using T = std::remove_pointer_t<decltype(values)>;
    for (size_t channel = 0; channel < 3; ++channel) {
      const uint8_t* const from = pixels + (bgr_ ? 2 - channel : channel);
      const float* const levels = levels_[channel].data();
      T* const to = values + (planar_ ? channel * count : channel);
      const size_t step = planar_ ? 1 : 3;
      for (size_t at = 0; at < count; ++at) to[at * step] = narrowed<T>(levels[from[3 * at]]);
    }
  });
}

Tensor Preprocessor::make_input(int64_t batch) const {
  Shape shape = {batch, at_.canvas_height, at_.canvas_width};
  shape.insert(planar_ ? shape.begin() + 1 : shape.end(), 3);
  return Tensor(type_, shape);
}

}  // namespace npuport
