// Prints the text while the audio still comes.
//   arecord -q -t raw -f S16_LE -r 16000 | ctc BUNDLE
#include "transcriber.h"

int main(int count, char** words) try {
  if (count != 2) refuse("Usage: ctc BUNDLE < AUDIO, as bare 16-bit mono samples at the model's rate");
  Transcriber transcriber{npuport::Model(words[1])};
  std::string shown;
  for (Floats chunk; !(chunk = read_sound(transcriber.rate() / 10)).empty();) {
    transcriber.hear(chunk, false);
    if (std::exchange(shown, transcriber.text()) != transcriber.text()) std::printf("partial: %s\n", shown.c_str());
    std::fflush(stdout);
  }
  transcriber.hear({}, true);
  std::printf("final:   %s\n", transcriber.text().c_str());
} catch (const npuport::Error& error) {
  return report(error);
}
