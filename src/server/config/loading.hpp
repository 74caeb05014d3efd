#pragma once

#include <string>
#include <vector>

#include "server/config/settings.hpp"

namespace rpcrdma::rpcrdmad {

struct LoadedSettings {
  Settings settings;
  std::vector<std::string> errors;  ///< Every mistake, each with its flag, or its file and line.
};

/// The defaults, then the config file, then the flags. It blocks.
LoadedSettings load_settings(const CommandLine& line);

/// Those that are not at their defaults, as a config file.
std::string to_config_text(const Settings& settings);

}  // namespace rpcrdma::rpcrdmad
