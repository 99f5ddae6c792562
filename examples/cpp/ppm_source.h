// Reads binary PPM images, from standard input or from an ffmpeg that decodes a video for it.
#pragma once

#include <npuport/frame.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "example.h"

class PpmSource {
 public:
  PpmSource() = default;
  PpmSource(const PpmSource&) = delete;

  // A file or an address. No shell sees it.
  explicit PpmSource(const std::string& video) {
    int ends[2];
    if (pipe(ends)) refuse("No pipe can be opened.");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addclose(&actions, ends[0]);
    const char* words[] = {"ffmpeg",     "-nostdin", "-v",  "error",    "-i",    video.c_str(), "-f",
                           "image2pipe", "-c:v",     "ppm", "-pix_fmt", "rgb24", "-",           nullptr};
    const int status = posix_spawnp(&ffmpeg_, "ffmpeg", &actions, nullptr, const_cast<char**>(words), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (status) throw npuport::Error(npuport::Error::missing, "Reading a video needs the program ffmpeg.");
    file_ = fdopen(ends[0], "r");
  }

  ~PpmSource() { finish(); }

  // It lasts until the next call.
  std::optional<npuport::Frame> read() {
    int width = 0, height = 0, most = 0;
    const int fields = std::fscanf(file_, " P6 %5d %5d %5d", &width, &height, &most);
    if (fields == EOF && !finish()) refuse("ffmpeg cannot read the video.");
    if (fields == EOF) return {};
    if (fields != 3 || most != 255 || width < 1 || height < 1 || int64_t(width) * height > 120'000'000) {
      refuse("Send 8-bit PPM of up to 120 million pixels: ffmpeg -i FILE -f image2pipe -c:v ppm -pix_fmt rgb24 -");
    }
    std::fgetc(file_);
    pixels_.resize(size_t(3) * width * height);
    if (std::fread(pixels_.data(), pixels_.size(), 1, file_) != 1) refuse("The image is cut short.");
    return npuport::Frame{npuport::PixelFormat::rgb, pixels_.data(), pixels_.size(), width, height};
  }

 private:
  // False if ffmpeg has failed.
  bool finish() {
    int status = 0;
    if (file_ != stdin) std::fclose(file_), file_ = stdin, waitpid(ffmpeg_, &status, 0);
    return !status;
  }

  FILE* file_ = stdin;
  pid_t ffmpeg_ = 0;
  std::vector<uint8_t> pixels_;
};
