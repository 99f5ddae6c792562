// Reads the text in each PPM image on standard input, and prints a line of JSON for each.
//   ffmpeg -v error -i page.jpg -f image2pipe -c:v ppm -pix_fmt rgb24 - | ocr BUNDLE
#include <npuport/text_reader.h>

#include "ppm_source.h"

int main(int count, char** words) try {
  if (count != 2) refuse("Usage: ocr BUNDLE < IMAGES, as PPM");
  const npuport::TextReader reader{npuport::Model(words[1])};
  for (PpmSource source; const auto frame = source.read();) {
    const char* comma = "";
    const std::vector<npuport::TextLine> lines = reader.read(*frame);
    std::printf("{\"lines\": [");
    for (const auto& [text, score, corners] : lines) {
      std::printf("%s{\"text\": %s, \"score\": %.4f, \"corners\": [", comma, npuport::Json::quoted(text).c_str(),
                  score);
      for (const auto& [x, y] : corners) std::printf("%s[%.2f, %.2f]", &x == &corners[0].x ? "" : ", ", x, y);
      std::printf("]}"), comma = ", ";
    }
    std::printf("]}\n"), std::fflush(stdout);
  }
} catch (const npuport::Error& error) {
  return report(error);
}
