#pragma once

// For reading what another process said: one of another version may leave any key out.

#include <nlohmann/json.hpp>
#include <string>

#include "admin/control/json.hpp"

namespace rpcrdma::control {

/// Null if it is absent.
inline const Json& part(const Json& object, const std::string& key) {
  static const Json kNothing;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNothing;
}

/// Zero if it is absent.
inline double number_at(const Json& object, const std::string& key) {
  const Json& value = part(object, key);
  return value.is_number() ? value.get<double>() : 0;
}

/// Empty if it is absent.
inline std::string text_at(const Json& object, const std::string& key) {
  const Json& value = part(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace rpcrdma::control
