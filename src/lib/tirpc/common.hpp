#pragma once

// src/lib/tirpc is librpcrdma-tirpc: libtirpc's CLIENT and SVCXPRT, for rpcgen programs. It uses
// only the public interface of librpcrdma. A CLIENT runs on its caller's thread, and a listening
// SVCXPRT has a thread of its own. This file has what the two share.

#include <memory>
#include <optional>
#include <string>

#include "rpcrdma/address.hpp"
#include "rpcrdma/call.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/tirpc.h"
#include "rpcrdma/url.hpp"

namespace rpcrdma::tirpc {

/// What fits a message beside any reply's header.
inline constexpr u_int kMaxResultsSize = kMaxMessageSize - 32;

/// Nothing if the XDR routine fails. No routine, as libtirpc has it, means no data.
std::optional<Message> encode(xdrproc_t routine, void* object);

/// The same plain XDR. A large stream becomes a bulk item with no position, which the library
/// shares where it would copy a stream to put the RPC header in front. Such an item gets no Read
/// chunk of its own, but it would take a Write chunk, so this is not for results on RDMA.
Message spare_a_copy(Message encoded);

bool decode(const Message& message, xdrproc_t routine, void* object);
bool_t release(xdrproc_t routine, void* object);

Result<Url> parse_url(const char* text);

/// The transport's name in netconfig's manner (RFC 5665 §5.1). iWARP is `rdma` whoever speaks it.
std::string netid_of(Transport transport, AddressFamily family);

/// An address, and the netbuf that points to it.
class NetAddress {
 public:
  netbuf assign(const Address& address);

 private:
  sockaddr_storage storage_{};
};

/// For rpcrdma_last_error.
void set_last_error(std::string message);

/// Writes to whatever rpcrdma_set_log was last given.
std::shared_ptr<Logger> make_logger();

}  // namespace rpcrdma::tirpc
