#pragma once

// Only a forward declaration, since the whole of nlohmann/json.hpp takes seconds to compile.

#include <nlohmann/json_fwd.hpp>

namespace rpcrdma::control {

using Json = nlohmann::ordered_json;

}  // namespace rpcrdma::control
