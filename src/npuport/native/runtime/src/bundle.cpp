#include "npuport/bundle.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>

#include "message.h"
#include "sha256.h"

namespace npuport {
namespace {

constexpr int newest_format = 6;

// Mapped, so that a small board never holds a model's weights twice in memory that it cannot take back.
File mapped(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    fail(Error::input, "Cannot read ", path, ": ", std::strerror(errno),
         ". A bundle is the whole folder that `npuport convert` writes.");
  }
  struct stat status = {};
  const size_t size = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
  void* start = size ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int problem = errno;
  close(descriptor);
  if (!size) return {};
  if (start == MAP_FAILED) fail(Error::input, "Cannot read ", path, ": ", std::strerror(problem), ".");
  return {{static_cast<const char*>(start), size}, {start, [size](void* memory) { munmap(memory, size); }}};
}

bool is_inside(const std::string& path) {
  const std::string parts = "/" + path + "/";
  return parts.find("//") == parts.npos && parts.find("/../") == parts.npos && parts.find('\0') == parts.npos;
}

}  // namespace

struct Bundle::State {
  Reader read;
  std::string folder;
  Json manifest;
  std::mutex mutex;
  // Kept, so that a bucket that opens late gets the file that was checked, even after a new deployment.
  std::map<std::string, File> checked;
};

Bundle::Bundle(const std::string& folder)
    : Bundle([folder](const std::string& path) { return mapped(folder + "/" + path); }, folder) {}

Bundle::Bundle(Reader reader) : Bundle(std::move(reader), "") {}

Bundle::Bundle(Reader reader, const std::string& folder)
    : state_(new State{reader, folder, Json::parse(reader("manifest.json").contents, "manifest.json"), {}, {}}) {
  if (const int64_t version = manifest()["format_version"].integer(); version < 1 || version > newest_format) {
    fail(Error::input, "The bundle has format version ", version, ", and this runtime reads versions up to ",
         newest_format, ". Write the project again with a newer `npuport native`.");
  }
}

const Json& Bundle::manifest() const { return state_->manifest; }

const std::string& Bundle::folder() const { return state_->folder; }

std::string_view Bundle::file(const std::string& path) const {
  const std::lock_guard<std::mutex> lock(state_->mutex);
  if (const auto known = state_->checked.find(path); known != state_->checked.end()) return known->second.contents;
  const Json hash = manifest()["files"][path];
  if (!is_inside(path) || hash.is_null()) fail(Error::input, path, " is not one of the bundle's files.");
  const File file = state_->read(path);
  if (sha256(file.contents) != hash.text()) {
    fail(Error::input, path,
         " does not have the hash that the manifest records: it was damaged or changed after the "
         "gate passed. Copy or convert the bundle again.");
  }
  return state_->checked.emplace(path, file).first->second.contents;
}

}  // namespace npuport
