#pragma once

// Tolerant access to JSON from another process, which may be of another version and lack any key.

#include <nlohmann/json.hpp>
#include <string>

#include "admin/control/json.hpp"

namespace rpcrdma::control {

/// Null if the key is absent.
inline const Json& value_at(const Json& object, const std::string& key) {
  static const Json kNothing;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNothing;
}

/// Zero if the key is absent.
inline double number_at(const Json& object, const std::string& key) {
  const Json& value = value_at(object, key);
  return value.is_number() ? value.get<double>() : 0;
}

/// Empty if the key is absent.
inline std::string text_at(const Json& object, const std::string& key) {
  const Json& value = value_at(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace rpcrdma::control
