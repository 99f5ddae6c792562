// Turns a waveform into the frames that an acoustic model takes, as npuport.tasks.speech.FrontEnd does.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <kissfft.hh>

#include "example.h"

using Floats = std::vector<float>;

// The next samples of 16-bit mono audio on standard input; none at its end.
inline Floats read_sound(size_t most) {
  std::vector<int16_t> samples(most);
  samples.resize(std::fread(samples.data(), sizeof(int16_t), most, stdin));
  if (samples.size() > 1 && !std::memcmp(samples.data(), "RIFF", 4)) {
    refuse("This is a WAV file. Send bare samples: ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -");
  }
  Floats wave;
  for (const int16_t sample : samples) wave.push_back(sample / 32768.f);
  return wave;
}

class FrontEnd {
 public:
  explicit FrontEnd(const npuport::Json& settings)
      : rate(settings["rate"].integer()),
        kind_(settings["kind"].text()),
        size_(settings["fft"].integer()),
        hop_(kind_ == "waveform" ? 1 : settings["hop"].integer()),
        margin_(settings["center"].boolean() ? size_ / 2 : 0),
        coefficients_(settings["coefficients"].integer()),
        preemphasis_(settings["preemphasis"].number()),
        floor_(settings["floor"].number()),
        offset_(settings["offset"].number()),
        fft_(size_, false),
        window_(size_) {
    const std::string log = settings["log"].text();
    log_scale_ = log == "ln" ? 1 : (log == "db" ? 10 : 1) / std::log(10);
    const size_t length = settings["window"].is_null() ? size_ : settings["window"].integer();
    for (size_t at = 0; at < length; ++at)
      window_.at((size_ - length) / 2 + at) = std::pow(std::sin(M_PI * at / length), 2);
    const double high = settings["high"].is_null() ? rate / 2.0 : settings["high"].number();
    make_filters(settings["bins"].integer(), settings["low"].number(), high, settings["scale"].text() == "slaney");
  }

  const int64_t rate;
  double frame_rate() const { return double(rate) / hop_; }
  size_t width() const { return kind_ == "waveform" ? 1 : kind_ == "mfcc" ? coefficients_ : filters_.size(); }

  // The frames that these samples complete, one after another. The recording is mirrored at both ends.
  Floats frames(const Floats& samples, bool last) {
    if (kind_ == "waveform") return samples;
    for (const float sample : samples) held_.push_back(sample - preemphasis_ * std::exchange(previous_, sample));
    if (!begun_) {
      if (held_.size() <= margin_) return {};
      const Floats start(held_.begin() + 1, held_.begin() + 1 + margin_);
      held_.insert(held_.begin(), start.rbegin(), start.rend());
      begun_ = true;
    }
    if (last) {
      const Floats end(held_.end() - 1 - margin_, held_.end() - 1);
      held_.insert(held_.end(), end.rbegin(), end.rend());
    }
    Floats result;
    for (; next_ + size_ <= held_.size(); next_ += hop_) transform(&held_[next_], result);
    const size_t spent = std::min(next_, held_.size() - std::min(held_.size(), margin_ + 1));
    held_.erase(held_.begin(), held_.begin() + spent);
    next_ -= spent;
    return result;
  }

 private:
  void make_filters(size_t bins, double low, double high, bool slaney) {
    // Slaney's scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels to reach 6.4 kHz.
    const double step = std::log(6.4) / 27;
    const auto mels = [&](double hertz) {
      return !slaney ? std::log1p(hertz / 700) : hertz < 1000 ? hertz * 0.015 : 15 + std::log(hertz / 1000) / step;
    };
    const auto edge = [&](size_t at) {
      const double mel = mels(low) + (mels(high) - mels(low)) * at / (bins + 1);
      return !slaney ? 700 * std::expm1(mel) : mel < 15 ? mel / 0.015 : 1000 * std::exp((mel - 15) * step);
    };
    for (size_t bin = 0; bin < bins; ++bin) {
      const double left = edge(bin), peak = edge(bin + 1), right = edge(bin + 2);
      auto& filter = filters_.emplace_back();
      for (size_t line = 0; line <= size_ / 2; ++line) {
        const double hertz = double(line) * rate / size_;
        const double weight = std::min((hertz - left) / (peak - left), (right - hertz) / (right - peak));
        if (weight > 0) filter.emplace_back(line, weight * (slaney ? 2 / (right - left) : 1));
      }
    }
  }

  void transform(const float* samples, Floats& frames) const {
    std::vector<std::complex<double>> windowed(size_), spectrum(size_);
    for (size_t at = 0; at < size_; ++at) windowed[at] = samples[at] * window_[at];
    fft_.transform(windowed.data(), spectrum.data());
    Floats logs;
    for (const auto& filter : filters_) {
      double power = offset_;
      for (const auto& [line, weight] : filter) power += std::norm(spectrum[line]) * weight;
      logs.push_back(std::log(std::max(power, floor_)) * log_scale_);
    }
    if (kind_ != "mfcc") return void(frames.insert(frames.end(), logs.begin(), logs.end()));
    for (size_t order = 0; order < coefficients_; ++order) {
      double sum = 0;
      for (size_t at = 0; at < logs.size(); ++at) sum += logs[at] * std::cos(M_PI / logs.size() * (at + 0.5) * order);
      frames.push_back(sum * std::sqrt((order ? 2.0 : 1.0) / logs.size()));
    }
  }

  std::string kind_;
  size_t size_, hop_, margin_, coefficients_, next_ = 0;
  double preemphasis_, floor_, offset_, log_scale_;
  kissfft<double> fft_;
  std::vector<double> window_;
  std::vector<std::vector<std::pair<size_t, double>>> filters_;
  Floats held_;
  float previous_ = 0;
  bool begun_ = false;
};
