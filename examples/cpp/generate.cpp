// Prints the tokens that an encoder-decoder writes, as they come. The bundle's tokenizer.json says what they mean.
//   generate BUNDLE TOKEN...      for a text model
//   generate BUNDLE < IMAGE.ppm   for an image model
#include <npuport/generator.h>

#include <cstdlib>

#include "ppm_source.h"

int main(int count, char** words) try {
  if (count < 2) refuse("Usage: generate BUNDLE TOKEN..., or generate BUNDLE < IMAGE.ppm");
  const npuport::Generator generator{npuport::Model(words[1])};
  npuport::GeneratorOptions options;
  options.on_token = [](int64_t token) { std::printf("%lld ", static_cast<long long>(token)), std::fflush(stdout); };
  npuport::Tokens input;
  for (int at = 2; at < count; ++at) {
    char* rest = nullptr;
    input.push_back(std::strtoll(words[at], &rest, 10));
    if (*rest || rest == words[at]) refuse("A token is a whole number.");
  }
  PpmSource source;
  const auto frame = input.empty() ? source.read() : std::nullopt;
  const bool ended = (frame ? generator.generate(*frame, options) : generator.generate(input, options)).ended;
  std::puts("");
  if (!ended) std::fputs("warning: The output has reached the limit of tokens, so its end is missing.\n", stderr);
} catch (const npuport::Error& error) {
  return report(error);
}
