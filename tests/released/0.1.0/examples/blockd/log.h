#pragma once

#include <cstdio>
#include <string>

namespace blockd {

/// One call for the whole line, so that lines from several threads do not mix.
inline void log(const std::string& line) {
  (void)std::fputs(("blockd: " + line + "\n").c_str(), stderr);
}

}  // namespace blockd
