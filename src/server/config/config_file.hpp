#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "rpcrdma/result.hpp"

namespace rpcrdma::rpcrdmad {

/// One `key = value` line. keys.hpp gives the keys their meaning.
struct ConfigLine {
  std::size_t number = 0;
  std::string key;
  std::string value;
  std::string mistake;  ///< If set, the line is invalid, and this says how to fix it.
};

/// The lines that are neither blank nor comments. It blocks.
Result<std::vector<ConfigLine>> read_config(const std::filesystem::path& file);

}  // namespace rpcrdma::rpcrdmad
