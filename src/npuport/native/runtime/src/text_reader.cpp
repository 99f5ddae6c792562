// As npuport/tasks/ocr.
#include "npuport/text_reader.h"

#include <atomic>
#include <future>
#include <utility>

#include "internals.h"
#include "text_regions.h"

namespace npuport {
namespace ocr {

constexpr int grid = 32, tile_margin = 64, longest_side = 2000, shortest_side = 30, widest_page = 8;
constexpr int narrowest_line = 320, widest_piece = 4096, widest_line = 100'000;
constexpr double detected_side = 736, most_detected_pixels = 4.5e6;

// It starts at `start`, and the part of it from `begin` to `end` is kept.
struct Tile {
  int start, begin, end;
};

std::vector<Tile> cut_axis(int length, int size) {
  const int step = std::max(size - 2 * std::min(tile_margin, size / 4), grid) / grid;
  const int last = std::max(length - size + grid - 1, 0) / grid, gaps = (last + step - 1) / step;
  const auto start_of = [&](int number) { return int(int64_t(number) * last / std::max(gaps, 1)) * grid; };
  const auto seam = [&](int n) { return !n ? 0 : n > gaps ? length : (start_of(n - 1) + size + start_of(n)) / 2; };
  std::vector<Tile> tiles;
  for (int n = 0; n <= gaps; ++n) tiles.push_back({start_of(n), seam(n) - start_of(n), seam(n + 1) - start_of(n)});
  return tiles;
}

Image rescale(const Frame& frame, double factor) {
  const auto scaled = [&](int side) {
    return std::max(int(std::nearbyint(int(side * factor) / double(grid))), 1) * grid;
  };
  return resize(frame, scaled(frame.width), scaled(frame.height));
}

struct Network {
  // A width of 0 is any width.
  struct Size {
    int height, width;
  };

  explicit Network(const Json& settings)
      : input(settings["input"].text()),
        output(settings["output"].text()),
        mask(settings["mask"].is_null() ? "" : settings["mask"].text()),
        classes_first(settings["classes_first"].boolean()) {
    const auto damaged = [] {
      fail(Error::input, "manifest.json is damaged: an OCR network has no size, mean or std.");
    };
    for (const Json& each : settings["sizes"].items()) {
      const std::vector<Json> sides = each.items();
      if (sides.size() != 2) damaged();
      const int64_t height = sides[0].integer(), width = sides[1].is_null() ? 0 : sides[1].integer();
      if (height < 1 || width < 0 || std::max(height, width) > 4 * widest_piece) damaged();
      sizes.push_back({int(height), int(width)});
    }
    const std::vector<Json> means = settings["mean"].items(), deviations = settings["std"].items();
    if (means.empty() || deviations.empty()) damaged();
    for (size_t channel = 0; channel < 3; ++channel) {
      mean[channel] = float(means[channel % means.size()].number());
      deviation[channel] = float(deviations[channel % deviations.size()].number());
    }
  }

  // The part of the image from (left, top) on, in BGR. What the image does not cover is 0, or else its mirror image.
  Tensor prepare(const Image& image, int left, int top, Size size, bool mirrors = false) const {
    const Tensor values(Type::float32, {1, 3, size.height, size.width});
    const int rows = std::min(image.height - top, size.height), columns = std::min(image.width - left, size.width);
    const auto fold = [](int at, int count) {
      return at < count ? at : std::min(at % (2 * count), 2 * count - 1 - at % (2 * count));
    };
    for (int channel = 0; channel < 3; ++channel) {
      for (int y = 0; y < (mirrors ? size.height : rows); ++y) {
        float* const to = values.data<float>() + (size_t(channel) * size.height + y) * size.width;
        const uint8_t* const from = image.at(left, top + fold(y, rows)) + 2 - channel;
        for (int x = 0; x < (mirrors ? size.width : columns); ++x) {
          to[x] = (from[3 * fold(x, columns)] - mean[channel]) / deviation[channel];
        }
      }
    }
    return values;
  }

  Image scale_line(const Image& line, int widest = 0) const {
    if (sizes.empty()) fail(Error::input, "manifest.json is damaged: an OCR network has no size.");
    const double width = std::ceil(sizes[0].height * (double(line.width) / line.height));
    if (!widest && width > widest_line) fail(Error::input, "This image is too long for one line of text.");
    return resize(line.frame(), int(widest ? std::min<double>(width, widest) : width), sizes[0].height);
  }

  Tensor run(const Model& model, const Tensors& inputs, const std::string& graph) const {
    const Tensors outputs = model.run(inputs, graph);
    if (!outputs.count(output)) fail(Error::input, "This bundle lacks the output \"", output, "\".");
    const Tensor& result = outputs.at(output);
    const float* const values = result.data<float>();
    if (!std::all_of(values, values + result.size(), [](float each) { return std::isfinite(each); })) {
      fail(Error::failed, "The ", graph, " gave NaN or infinity.");
    }
    return result;
  }

  std::string input, output, mask;
  bool classes_first;
  std::vector<Size> sizes;
  float mean[3], deviation[3];
};

}  // namespace ocr

using ocr::Corners, ocr::Network, ocr::Tile;

struct TextReader::State {
  State(const Model& model, const Json& settings, float least) : recognizer(settings["recognizer"]), threshold(least) {
    if (!settings["detector"].is_null()) detector.emplace(settings["detector"]);
    if (!settings["classifier"].is_null()) classifier.emplace(settings["classifier"]);
    for (const Json& each : Json::parse(model.bundle().file("characters.json"), "characters.json").items()) {
      characters.push_back(each.text());
    }
    const size_t count = core_count(model.bundle());
    for (size_t core = 0; core < std::max<size_t>(count, 1); ++core)
      cores.push_back(count > 1 ? model.clone(1 << core) : model);
  }

  template <class Work>
  void spread(size_t count, Work work) const {
    std::atomic<size_t> next = 0;
    const auto take = [&](const Model& model) {
      for (size_t at = next++; at < count; at = next++) work(model, at);
    };
    std::vector<std::future<void>> others;
    for (size_t core = 1; core < std::min(cores.size(), count); ++core) {
      others.push_back(std::async(std::launch::async, take, std::cref(cores[core])));
    }
    take(cores[0]);
    for (std::future<void>& each : others) each.get();
  }

  std::vector<Corners> find_regions(const Image& page) const {
    const double wanted = std::max(ocr::detected_side / std::min(page.width, page.height), 1.0);
    const Image seen =
        ocr::rescale(page.frame(), std::min(wanted, std::sqrt(ocr::most_detected_pixels / page.width / page.height)));
    Network::Size size = {seen.height, seen.width};
    std::vector<Tile> rows = {{0, 0, seen.height}}, columns = {{0, 0, seen.width}};
    // A size that holds the whole page comes first, since tiles change the detector's global averages.
    std::pair<bool, size_t> best = {true, SIZE_MAX};
    for (Network::Size each : detector->sizes) {
      each.width = each.width ? each.width : seen.width;
      const auto down = ocr::cut_axis(seen.height, each.height), across = ocr::cut_axis(seen.width, each.width);
      const size_t tiles = down.size() * across.size();
      const std::pair<bool, size_t> rank = {tiles > 1, tiles * each.height * each.width};
      if (rank < best) best = rank, size = each, rows = down, columns = across;
    }
    std::vector<float> scores(size_t(seen.width) * seen.height);
    spread(rows.size() * columns.size(), [&](const Model& model, size_t number) {
      const Tile row = rows[number / columns.size()], column = columns[number % columns.size()];
      Tensors inputs = {
          {detector->input, detector->prepare(seen, column.start, row.start, size, detector->mask.empty())}};
      if (!detector->mask.empty()) {
        const int width = size.width / ocr::grid, height = size.height / ocr::grid;
        float* const mask = (inputs[detector->mask] = Tensor(Type::float32, {1, 1, height, width})).data<float>();
        for (int at = 0; at < width * height; ++at) {
          mask[at] =
              at / width * ocr::grid < seen.height - row.start && at % width * ocr::grid < seen.width - column.start;
        }
      }
      const Tensor result = detector->run(model, inputs, "detector").reshaped({size.height, size.width});
      for (int y = row.begin; y < row.end; ++y) {
        const float* const from = result.data<float>() + size_t(y) * size.width;
        std::copy(from + column.begin, from + column.end,
                  &scores[size_t(row.start + y) * seen.width + column.start + column.begin]);
      }
    });
    return ocr::RegionFinder(scores, seen.width, seen.height).find(page.width, page.height);
  }

  void turn_upright(const Model& model, Image& line) const {
    const Image scaled = classifier->scale_line(line, classifier->sizes.empty() ? 0 : classifier->sizes[0].width);
    const Tensor input = classifier->prepare(scaled, 0, 0, classifier->sizes[0]);
    const Tensor logits = classifier->run(model, {{classifier->input, input}}, "classifier").reshaped({2});
    if (logits.data<float>()[1] - logits.data<float>()[0] <= std::log(9.0)) return;
    for (uint8_t *one = line.at(0, 0), *other = line.at(line.width - 1, line.height - 1); one < other;
         one += 3, other -= 3) {
      std::swap_ranges(one, one + 3, other);
    }
  }

  // Greedy CTC decoding.
  TextLine read_line(const Model& model, Image line) const {
    if (classifier) turn_upright(model, line);
    const Image scaled = recognizer.scale_line(line);
    const auto& sizes = recognizer.sizes;
    Network::Size size =
        *std::find_if(sizes.begin(), sizes.end() - 1, [&](auto each) { return each.width >= scaled.width; });
    if (!size.width) size.width = std::clamp(scaled.width, ocr::narrowest_line, ocr::widest_piece);
    TextLine found = {};
    size_t last = 0, count = 0;
    for (const Tile piece : ocr::cut_axis(scaled.width, size.width)) {
      Tensors inputs = {{recognizer.input, recognizer.prepare(scaled, piece.start, 0, size)}};
      if (!recognizer.mask.empty()) {
        float* const mask = (inputs[recognizer.mask] = Tensor(Type::float32, {1, 1, 1, size.width})).data<float>();
        for (int at = 0; at < size.width; ++at)
          mask[at] = at < std::max(scaled.width - piece.start, ocr::narrowest_line);
      }
      const Tensor logits = recognizer.run(model, inputs, "recognizer");
      const size_t classes = characters.size(), frames = logits.size() / std::max<size_t>(classes, 1);
      if (logits.shape().size() != 3 || size_t(logits.shape()[recognizer.classes_first ? 1 : 2]) != classes) {
        fail(Error::input, "characters.json does not fit the recognizer.");
      }
      const size_t per_class = recognizer.classes_first ? frames : 1,
                   per_frame = recognizer.classes_first ? 1 : classes;
      const size_t end = piece.start + piece.end == scaled.width ? size.width : piece.end;
      for (size_t frame = piece.begin * frames / size.width; frame < end * frames / size.width; ++frame) {
        const float* const row = logits.data<float>() + frame * per_frame;
        size_t best = 0;
        for (size_t at = 1; at < classes; ++at) best = row[at * per_class] > row[best * per_class] ? at : best;
        if (std::exchange(last, best) == best || !best) continue;
        float total = 0;
        for (size_t at = 0; at < classes; ++at) total += std::exp(row[at * per_class] - row[best * per_class]);
        found.text += characters[best], found.score += 1 / total, ++count;
      }
    }
    found.score /= float(std::max<size_t>(count, 1));
    return found;
  }

  std::vector<TextLine> read_page(const Frame& frame) const {
    const int longer = std::max(frame.width, frame.height);
    Image page = longer > ocr::longest_side ? ocr::rescale(frame, double(ocr::longest_side) / longer)
                                            : resize(frame, frame.width, frame.height);
    if (const auto [least, most] = std::minmax({page.width, page.height}); least < ocr::shortest_side) {
      page = ocr::rescale(page.frame(), std::min(double(ocr::shortest_side) / least, 2.0 * ocr::longest_side / most));
    }
    const double across = double(frame.width) / page.width, down = double(frame.height) / page.height;
    const bool is_strip = page.height <= ocr::shortest_side || page.width > ocr::widest_page * page.height;
    const int band = is_strip ? (2 * std::max(page.width / ocr::widest_page, ocr::shortest_side) - page.height) / 2 : 0;
    page.pixels.insert(page.pixels.begin(), 3 * size_t(page.width) * band, 0);
    page.pixels.resize(3 * size_t(page.width) * (page.height += 2 * band));
    const std::vector<Corners> regions = find_regions(page);
    std::vector<TextLine> lines(regions.size());
    spread(regions.size(), [&](const Model& model, size_t number) {
      lines[number] = read_line(model, ocr::cut_out(page, regions[number]));
      for (size_t at = 0; at < 4; ++at) {
        const ocr::Place from = regions[number][at];
        const ocr::Place to =
            ocr::clamp_place({from.real() * across, (from.imag() - band) * down}, frame.width, frame.height);
        lines[number].corners[at] = {float(to.real()), float(to.imag())};
      }
    });
    return lines;
  }

  std::optional<Network> detector, classifier;
  Network recognizer;
  std::vector<std::string> characters;
  std::vector<Model> cores;
  float threshold;
};

TextReader::TextReader(const Model& model, float threshold)
    : state_(std::make_shared<State>(model, Internals::task_of(model, "ocr")["settings"], threshold)) {}

std::vector<TextLine> TextReader::read(const Frame& given) const {
  Frame frame = check_frame(given);
  frame.dma_fd = -1;
  std::vector<TextLine> lines;
  if (state_->detector) {
    lines = state_->read_page(frame);
  } else {
    const auto right = float(frame.width), bottom = float(frame.height);
    lines = {state_->read_line(state_->cores[0], resize(frame, frame.width, frame.height))};
    lines[0].corners = {{{0, 0}, {right, 0}, {right, bottom}, {0, bottom}}};
  }
  const auto is_dropped = [&](const TextLine& line) {
    return line.score < state_->threshold || line.text.find_first_not_of(' ') == line.text.npos;
  };
  lines.erase(std::remove_if(lines.begin(), lines.end(), is_dropped), lines.end());
  return lines;
}

}  // namespace npuport
