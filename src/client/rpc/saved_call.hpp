#pragma once

// The calls that the server may still run. A successor sends each again, byte for byte and with the
// same XID or slot, just as the RPC client does on a new connection. The server then runs it, or
// answers from its reply cache, and either way can no longer run the predecessor's copy.

#include "client/journal/receipt.hpp"

namespace rpcrdma::client {

/// Save each non-idempotent call before it is sent. Erase the record once the call is settled, and
/// before anything that it must not overtake is sent. `essential_count` is that of a COMPOUND.
Record save_call(Journal& journal, const Call& call, const Caller& caller,
                 std::uint32_t essential_count = 0);

struct InheritedCall {
  /// Another copy of the call.
  Call call() const;

  /// What the reply means for the receipt. None if the server asks for the call again later.
  std::optional<Receipt::Outcome> judge(Message results) const;

  std::uint64_t request() const;

  Record saved;
};

}  // namespace rpcrdma::client
