// What the programs share.
#pragma once

#include <npuport/model.h>

#include <cstdio>

[[noreturn]] inline void refuse(const std::string& reason) { throw npuport::Error(npuport::Error::input, reason); }

inline npuport::Json task_of(const npuport::Model& model, const std::string& kind) {
  const npuport::Json task = model.bundle().manifest()["task"];
  if (task["kind"].is_null() || task["kind"].text() != kind) refuse("This bundle's task is not " + kind + ".");
  return task;
}

inline std::vector<std::string> texts_of(const npuport::Json& list) {
  std::vector<std::string> texts;
  for (const npuport::Json& item : list.items()) texts.push_back(item.text());
  return texts;
}

inline int report(const npuport::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return error.kind();
}
