// Transcribes up to one window of audio (30 seconds) with a Whisper bundle, by greedy search.
//   ffmpeg -v error -i speech.m4a -f s16le -ac 1 -ar 16000 - | whisper BUNDLE [LANGUAGE]
#include <sstream>

#include "batch_decoder.h"
#include "sound.h"

using npuport::Json, npuport::Model, npuport::Scores, npuport::Tensor, npuport::Tensors, npuport::Tokens;

constexpr int64_t rate = 16000, hop = 160;
// OpenAI's rule for silence: the model expects no speech, and has little faith in the words that it then finds.
constexpr double no_speech_share = 0.6, no_confidence = -1, sure_of_language = 0.8, silence = 1e-4;

Tensor log_mel(Floats wave, int64_t bins, int64_t frames) {
  const std::string settings = R"({"kind": "logmel", "rate": 16000, "fft": 400, "hop": 160, "center": true,
    "preemphasis": 0, "low": 0, "scale": "slaney", "log": "log10", "floor": 1e-10, "offset": 0, "coefficients": 0,
    "bins": )" + std::to_string(bins) +
                               "}";
  wave.resize(frames * hop);
  const Floats logs = FrontEnd(Json::parse(settings, "the front end")).frames(wave, true);
  const float floor = *std::max_element(logs.begin(), logs.begin() + frames * bins) - 8;
  Floats mel(bins * frames);
  for (size_t at = 0; at < mel.size(); ++at)
    mel[at] = (std::max(logs[at % frames * bins + at / frames], floor) + 4) / 4;
  return {std::move(mel), {1, bins, frames}};
}

// The softmax of one logit.
double share_of(Scores logits, size_t token) { return npuport::log_softmax(logits), std::exp(logits.at(token)); }

struct Reading {
  Tokens tokens;
  std::string language;
  bool sure = true, no_speech = false, ended = false;
  // The mean log-probability of the tokens.
  double confidence = 0;
};

Reading read_window(const Model& model, const Json& settings, const Floats& wave, int64_t frames, Reading reading) {
  Tensors memory = {{"mel", log_mel(wave, settings["bins"].integer(), frames)}};
  for (const std::string& graph : texts_of(settings["encoders"])) memory = model.run(memory, graph);
  std::unique_ptr<npuport::StepDecoder> decoder;
  if (settings["step"].is_null()) {
    decoder = std::make_unique<BatchDecoder>(model, settings, std::move(memory));
  } else {
    decoder = std::make_unique<npuport::CachedDecoder>(model, settings["step"], memory);
  }
  const Json special = settings["tokens"];
  const int64_t end = special["end"].integer();

  npuport::Rows path;
  Scores logits = decoder->extend(path, special["start"].integer());
  reading.no_speech = share_of(logits, special["no_speech"].integer()) > no_speech_share;
  if (const auto languages = special["languages"].fields(); !languages.empty()) {
    if (reading.language.empty()) {
      Scores offered;
      for (const auto& [_, token] : languages) offered.push_back(logits.at(token.integer()));
      const size_t best = std::max_element(offered.begin(), offered.end()) - offered.begin();
      reading.language = languages[best].first;
      reading.sure = share_of(offered, best) >= sure_of_language;
    }
    decoder->extend(path, special["languages"][reading.language].integer());
    decoder->extend(path, special["transcribe"].integer());
  }
  logits = decoder->extend(path, special["no_timestamps"].integer());

  const Tokens never = special["suppressed"].integers(), not_first = special["suppressed_first"].integers();
  npuport::Search rules;
  rules.ends = {end}, rules.max_tokens = settings["positions"].integer() - path.size();
  rules.score = [&](Scores& scores, const Tokens& before) {
    for (const int64_t token : never) scores.at(token) = -INFINITY;
    for (const int64_t token : before.empty() ? not_first : Tokens()) scores.at(token) = -INFINITY;
    scores.resize(end + 1);  // The tokens above it are not text.
    npuport::log_softmax(scores);
  };
  const npuport::Hypothesis best = npuport::search(*decoder, path, logits, rules);
  reading.tokens = best.tokens, reading.ended = best.ended, reading.confidence = best.score / (best.tokens.size() + 1);
  return reading;
}

// The short window is quicker. Where it leaves any doubt, the audio is heard again in the full one.
Reading hear(const Model& model, const Json& settings, const Floats& wave, const std::string& language) {
  Reading given;
  given.language = language;
  const Json brief = settings["short"];
  const auto languages = texts_of(brief["languages"]);
  const auto judged = [&](const std::string& code) { return std::count(languages.begin(), languages.end(), code); };
  if (!brief.is_null() && int64_t(wave.size()) <= brief["samples"].integer() &&
      (language.empty() || judged(language))) {
    const Reading quick = read_window(model, settings, wave, brief["frames"].integer(), given);
    const bool confident = quick.ended && quick.confidence >= brief["least_confidence"].number();
    if (confident && quick.sure && judged(quick.language) && !quick.no_speech) return quick;
  }
  return read_window(model, settings, wave, settings["frames"].integer(), given);
}

// The vocabulary has a line for each token, with its bytes in hexadecimal.
std::string text_of(const Model& model, const Tokens& tokens) {
  std::istringstream file{std::string(model.bundle().file("vocabulary.txt"))};
  std::vector<std::string> lines;
  while (std::getline(file, lines.emplace_back())) {
  }
  std::string text;
  for (const int64_t token : tokens) {
    const std::string& digits = lines.at(token);
    for (size_t at = 0; at < digits.size(); at += 2) text += char(std::stoi(digits.substr(at, 2), nullptr, 16));
  }
  return text.erase(0, text.find_first_not_of(' '));
}

int main(int count, char** words) try {
  if (count < 2 || count > 3) refuse("Usage: whisper BUNDLE [LANGUAGE] < AUDIO, as bare 16-bit mono samples at 16 kHz");
  const Model model(words[1]);
  const Json settings = task_of(model, "whisper")["settings"], languages = settings["tokens"]["languages"];
  const bool english = languages.fields().empty();
  const std::string language = count == 3 ? words[2] : english ? "en" : "";
  if (english ? language != "en" : count == 3 && languages[language].is_null()) {
    refuse("This model has no language \"" + language + "\".");
  }
  const size_t longest = settings["frames"].integer() * hop;
  const Floats wave = read_sound(longest + 1);
  if (wave.size() > longest) {
    refuse("This example hears at most " + std::to_string(longest / rate) + " seconds. Cut the audio at its pauses.");
  }
  Reading reading;
  if (std::any_of(wave.begin(), wave.end(), [](float sample) { return std::abs(sample) > silence; })) {
    reading = hear(model, settings, wave, language);
  }
  if (reading.no_speech && reading.confidence < no_confidence) reading.tokens.clear();
  std::puts(text_of(model, reading.tokens).c_str());
} catch (const npuport::Error& error) {
  return report(error);
}
