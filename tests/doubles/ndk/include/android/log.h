// The part of the NDK's header that npuport uses.
#pragma once
#include <cstdio>

enum { ANDROID_LOG_WARN = 5 };

inline int __android_log_write(int, const char* tag, const char* text) { return std::printf("%s: %s\n", tag, text); }
