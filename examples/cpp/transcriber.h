// Live speech to text with a CTC bundle, as npuport.tasks.speech.listen does it with one beam.
#pragma once

#include <numeric>

#include "sound.h"

class Transcriber {
 public:
  explicit Transcriber(const npuport::Model& model)
      : model_(model),
        settings_(task_of(model, "ctc")["settings"]),
        labels_(texts_of(task_of(model, "ctc")["labels"])),
        front_end_(settings_["front_end"]),
        blank_(settings_["blank"].integer()),
        stride_(settings_["stride"].integer()),
        windows_(settings_["windows"].integers()),
        previous_(blank_) {
    const npuport::Json graph = model.bundle().manifest()["graphs"].fields().at(0).second;
    if (!graph["state"].fields().empty()) stream_.emplace(model);
    for (const npuport::Json& size : graph["buckets"].items().at(0)["shapes"][settings_["input"].text()].items()) {
      any_length_ |= size.is_null();
    }
    size_ = stream_ ? windows_.back() : windows_.front();
    least_ = std::min<int64_t>(std::lrint(least_seconds * front_end_.frame_rate()), size_);
    const double per_second = front_end_.frame_rate() / stride_;
    context_ = std::min<int64_t>(std::lrint(context_seconds * per_second), size_ / stride_ / 4);
    join_ = std::min<int64_t>(std::lrint(join_seconds * per_second), context_);
    hop_ = std::lrint(std::ceil(step_seconds * per_second)) * stride_;
    due_ = std::min(hop_, size_);
  }

  int rate() const { return front_end_.rate; }

  // Samples in -1..1, in chunks of any size. After the `last` one, the text is final.
  void hear(Floats samples, bool last) {
    // Silence fills the last step, and lets out a token that the model still holds back.
    if (last && stream_) {
      samples.resize(samples.size() + std::ceil((size_ / front_end_.frame_rate() + join_seconds) * rate()));
    }
    const Floats frames = front_end_.frames(samples, last);
    held_.insert(held_.end(), frames.begin(), frames.end());
    total_ += frames.size() / front_end_.width();
    stream_ ? step() : slide(last);
  }

  // What is settled, and a first guess at what follows.
  std::string text() const {
    std::string text = text_;
    int64_t previous = previous_;
    for (const Frame& frame : guessed_) write(frame, previous, text);
    return text.substr(0, text.find_last_not_of(' ') + 1);
  }

 private:
  static constexpr double step_seconds = 1, context_seconds = 1, join_seconds = 0.3, least_seconds = 0.5;

  struct Frame {
    int64_t token;
    double blank_share;
  };
  using Frames = std::vector<Frame>;

  // A model with state hears each chunk once.
  void step() {
    for (; total_ - first_ >= size_; forget(size_)) {
      for (const Frame& frame : read(stream_->run(feed(first_, first_ + size_, size_)))) write(frame, previous_, text_);
    }
  }

  // A model without state hears overlapping windows, and a frame is settled once it has context on both sides.
  void slide(bool last) {
    while (total_ > due_) {
      guessed_ = window(due_);
      settle(between_tokens(int64_t(guessed_.size()) - context_));
      forget(std::max<int64_t>((due_ - size_) / stride_ * stride_ - first_, 0));
      const int64_t latest = std::max<int64_t>(settled_ - context_, 0) * stride_ + size_;
      due_ = std::max(std::min(due_ + hop_, latest), due_ + stride_);
    }
    if (last && total_ > settled_ * stride_) {
      guessed_ = window(total_);
      settle(guessed_.size());
    }
  }

  // The frames after the settled ones, from the window that ends here.
  Frames window(int64_t end) const {
    const auto output_frames = [&](int64_t frames) { return (std::max<int64_t>(frames, 0) + stride_ - 1) / stride_; };
    const int64_t start = std::max(output_frames(end - size_) * stride_, first_);
    const int64_t length = std::max(end - start, any_length_ ? least_ : size_);
    const Frames frames = read(model_.run(feed(start, end, length)));
    const int64_t to = std::max<int64_t>(frames.size() - output_frames(length - end + start), 0);
    return {frames.begin() + std::clamp<int64_t>(settled_ - start / stride_, 0, to), frames.begin() + to};
  }

  // Two windows may place a token a frame apart, so a join amid blanks neither loses nor doubles it.
  int64_t between_tokens(int64_t latest) const {
    const auto share = [&](size_t at) { return at < guessed_.size() ? guessed_[at].blank_share : 0; };
    const auto quiet = [&](int64_t at) {
      return std::lrint(10 * (share(at - 2) + 2 * share(at - 1) + 2 * share(at) + share(at + 1)));
    };
    int64_t best = std::max<int64_t>(latest, 0);
    for (int64_t at = latest; at >= std::max<int64_t>(latest - join_, 1); --at) {
      if (quiet(at) > quiet(best)) best = at;
    }
    return best;
  }

  void settle(int64_t count) {
    for (int64_t at = 0; at < count; ++at) write(guessed_[at], previous_, text_);
    guessed_.erase(guessed_.begin(), guessed_.begin() + count);
    settled_ += count;
  }

  void forget(int64_t frames) {
    held_.erase(held_.begin(), held_.begin() + frames * front_end_.width());
    first_ += frames;
  }

  // Greedy decoding: a token counts once for each run of frames, and a blank not at all.
  void write(const Frame& frame, int64_t& previous, std::string& text) const {
    if (std::exchange(previous, frame.token) == frame.token || frame.token == blank_) return;
    for (const char letter : labels_.at(frame.token)) {
      if (letter != ' ' || (!text.empty() && text.back() != ' ')) text += letter;
    }
  }

  // The graph's inputs for these frames. They repeat to fill `length`, because silence would shift their statistics.
  npuport::Tensors feed(int64_t start, int64_t end, int64_t length) const {
    const int64_t width = front_end_.width(), count = end - start, time_axis = settings_["time_axis"].integer();
    const int64_t width_axis = settings_["width_axis"].is_null() ? time_axis : settings_["width_axis"].integer();
    const bool normalize = settings_["front_end"]["normalize"].boolean();
    Floats values(length * width);
    for (int64_t column = 0; column < width; ++column) {
      const auto value = [&](int64_t at) { return double(held_[(start - first_ + at % count) * width + column]); };
      double mean = 0, square = 0;
      for (int64_t at = 0; normalize && at < count; ++at) mean += value(at) / count, square += value(at) * value(at);
      const double spread = normalize ? std::sqrt(square / count - mean * mean + 1e-7) : 1;
      for (int64_t at = 0; at < length; ++at) {
        values[time_axis <= width_axis ? at * width + column : column * length + at] = (value(at) - mean) / spread;
      }
    }
    npuport::Shape shape(settings_["rank"].integer(), 1);
    shape.at(width_axis) = width, shape.at(time_axis) = length;
    npuport::Tensors inputs = {{settings_["input"].text(), {std::move(values), shape}}};
    const int64_t told = settings_["hides_filling"].boolean() ? std::min(std::max(count, least_), length) : length;
    std::vector<int64_t> mask(length);
    std::fill_n(mask.begin(), told, 1);
    for (const auto& [name, kind] : settings_["companions"].fields()) {
      inputs[name] = kind.text() == "length" ? npuport::Tensor(std::vector<int64_t>{told}, {1})
                                             : npuport::Tensor(mask, {1, length});
    }
    return inputs;
  }

  // The model may end in logits, log-probabilities or probabilities.
  Frames read(const npuport::Tensors& outputs) const {
    const npuport::Tensor& output = outputs.at(settings_["output"].text());
    const std::vector<double> values = output.values();
    const auto axis = output.shape().begin() + settings_["class_axis"].integer();
    const size_t classes = *axis, run = std::accumulate(axis + 1, output.shape().end(), 1, std::multiplies<>());
    Frames frames;
    std::vector<double> scores(classes);
    for (size_t at = 0; at < values.size() / classes; ++at) {
      for (size_t each = 0; each < classes; ++each) scores[each] = values[(at / run * classes + each) * run + at % run];
      const auto [least, best] = std::minmax_element(scores.begin(), scores.end());
      const double top = *best, sum = std::accumulate(scores.begin(), scores.end(), 0.0);
      if (!(sum < INFINITY)) throw npuport::Error(npuport::Error::failed, "The model gave NaN or infinity.");
      const int64_t token = std::find(scores.begin(), scores.end(), top) - scores.begin();
      if (*least < 0 || std::abs(sum - 1) > 0.02) {
        for (double& score : scores) score = std::exp(score - top);
      }
      frames.push_back({token, scores.at(blank_) / std::accumulate(scores.begin(), scores.end(), 0.0)});
    }
    return frames;
  }

  npuport::Model model_;
  std::optional<npuport::Stream> stream_;
  npuport::Json settings_;
  std::vector<std::string> labels_;
  FrontEnd front_end_;
  int64_t blank_, stride_;
  std::vector<int64_t> windows_;
  bool any_length_ = false;
  // In input frames: a window's full and least size, how often one is due, and where the next ends.
  // `held_` spans first_ to total_.
  int64_t size_, least_, hop_, due_, first_ = 0, total_ = 0;
  // In output frames.
  int64_t context_, join_, settled_ = 0;
  Floats held_;
  Frames guessed_;
  int64_t previous_;
  std::string text_;
};
