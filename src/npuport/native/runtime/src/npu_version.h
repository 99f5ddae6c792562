// What the version of a device's NPU runtime means for a bundle.
#pragma once

#include <array>
#include <cstdio>

#include "message.h"
#include "npuport/bundle.h"

namespace npuport {

// All zeros if the text does not start with a version.
inline std::array<int, 3> parse_version(const std::string& text) {
  std::array<int, 3> parts = {};
  std::sscanf(text.c_str(), "%6d.%6d.%6d", &parts[0], &parts[1], &parts[2]);
  return parts;
}

inline std::string read_toolkit(const Bundle& bundle) { return bundle.manifest()["tools"]["rknn-toolkit2"].text(); }

// A sentence for a runtime that is not known to have the toolkit's version, and else nothing.
inline std::string describe_difference(const Bundle& bundle, const std::string& runtime) {
  if (parse_version(runtime) == parse_version(read_toolkit(bundle))) return "";
  return joined("This device has NPU runtime ", parse_version(runtime)[0] ? runtime : "of an unknown version",
                ", and the bundle was built with toolkit ", read_toolkit(bundle), ".");
}

inline bool is_older(const Bundle& bundle, const std::string& runtime) {
  return parse_version(runtime)[0] && parse_version(runtime) < parse_version(read_toolkit(bundle));
}

inline std::string advise_runtime(const Bundle& bundle) {
  return joined("Use version ", read_toolkit(bundle),
                " of the vendor's library, or convert with the --toolkit of the device's runtime. Take the library "
                "from rknpu2/runtime in https://github.com/airockchip/rknn-toolkit2, whose tags are the releases.");
}

}  // namespace npuport
