#pragma once

#include <string>
#include <string_view>

#include "support/printable.hpp"

namespace rpcrdma::control {

/// The text in double quotes, as a JSON string or a Prometheus label value. printable() leaves
/// valid UTF-8 with no control character, so both formats need only two more escapes.
inline std::string double_quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char character : printable(text)) {
    if (character == '"' || character == '\\') {
      quoted += '\\';
    }
    quoted += character;
  }
  return quoted + '"';
}

}  // namespace rpcrdma::control
