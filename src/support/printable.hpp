#pragma once

#include <string>
#include <string_view>

namespace rpcrdma {

/// Text that is safe on one line of a terminal or log, and is valid UTF-8. Control characters,
/// marks that reorder text and bytes that are not UTF-8 become `\xNN`. Applying it twice is
/// harmless.
std::string printable(std::string_view text);

}  // namespace rpcrdma
