#pragma once

#include <string>
#include <string_view>

#include "client/options/options.hpp"

namespace rpcrdma::mount {

/// The settings that are fixed for the life of a mount, as options that parse_options() reads back.
std::string format_settings(const Options& options);

/// Fails, naming the option, if `option_list` would change `settings`, which format_settings()
/// gave.
Result<void> check_settings_unchanged(std::string_view source, std::string_view settings,
                                      std::string_view option_list);

/// The flags for mount(2). Only root's mounts may have set-id programs and devices.
unsigned long kernel_flags(const GenericFlags& flags, bool owner_is_root);

}  // namespace rpcrdma::mount
