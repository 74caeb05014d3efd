#pragma once

#include <string>
#include <string_view>

#include "client/options/options.hpp"

namespace rpcrdma::mount {

/// All that is fixed for the life of a mount, as words that parse_options() reads back.
std::string spell_settings(const Options& options);

/// Refuses the first of `words` that would change `settings`, which spell_settings() gave.
Result<void> check_settings_kept(std::string_view source, std::string_view settings,
                                 std::string_view words);

}  // namespace rpcrdma::mount
