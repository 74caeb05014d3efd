#pragma once

#include <string>
#include <vector>

#include "server/config/settings.hpp"

namespace rpcrdma::rpcrdmad {

struct LoadedSettings {
  Settings settings;
  std::vector<std::string> errors;  ///< Every mistake, each with its flag, or its file and line.
};

/// Applies the defaults, then the config file, then the flags. It blocks.
LoadedSettings load_settings(const CommandLine& line);

/// The settings that differ from their defaults, in the syntax of the config file.
std::string to_config_text(const Settings& settings);

}  // namespace rpcrdma::rpcrdmad
