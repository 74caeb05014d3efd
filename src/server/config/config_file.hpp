#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "rpcrdma/result.hpp"

namespace rpcrdma::rpcrdmad {

/// One `key = value`. What the keys mean is no concern of this file.
struct ConfigLine {
  std::size_t number = 0;
  std::string key;
  std::string value;
  std::string mistake;  ///< If set, the line could not be read, and this says how to mend it.
};

/// The lines that are neither blank nor comments. It blocks.
Result<std::vector<ConfigLine>> read_config(const std::filesystem::path& file);

}  // namespace rpcrdma::rpcrdmad
