#pragma once

// The headers of RPC version 2 (RFC 5531 §9), with AUTH_NONE and AUTH_SYS.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lib/transport/channel.hpp"
#include "rpcrdma/call.hpp"
#include "rpcrdma/program.hpp"

namespace rpcrdma::rpc {

using transport::Xid;

/// A call as a transport takes it, with room for its header.
struct EncodedCall : transport::OutgoingCall {
  /// The fixed words, a machine name of 255 bytes, and Credentials::kMaxGroups groups.
  static constexpr std::size_t kMaxHeaderSize = 15 * 4 + 256 + Credentials::kMaxGroups * 4;

  EncodedCall(transport::CallOwner* call_owner, Xid call_xid) {
    owner = call_owner;
    xid = call_xid;
  }
  EncodedCall(const EncodedCall&) = delete;
  EncodedCall& operator=(const EncodedCall&) = delete;

  /// Readies it for one transmission of `call`, or fails as `too_large`. It must hold no message.
  Result<void> encode(const Call& call, std::string_view host_name);

 private:
  std::array<std::byte, kMaxHeaderSize> header_;
};

/// Leaves the results in `reply`, or gives the error that it stands for. The transport has checked
/// the envelope.
Result<void> decode_reply(Message& reply);

struct DecodedCall {
  Xid xid = 0;
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;
  std::optional<Credentials> credentials;
  Message arguments;
  std::string_view machine_name;  ///< It lies in the storage of `header`.
  Buffer header;
};

/// Fills in `decoded`, which has no arguments and whose groups keep their memory, or gives the
/// reply that turns the call down.
Result<void, Buffer> decode_call(Message&& call, DecodedCall& decoded);

/// What comes before the results in a reply.
using SuccessHeader = std::array<std::byte, transport::kReplyHeaderRoom>;
SuccessHeader encode_success(Xid xid);

Buffer encode_refusal(Xid xid, Refusal refusal);
Buffer encode_refusal(Xid xid, const Error& error);
Buffer encode_no_program(Xid xid);
Buffer encode_no_version(Xid xid, std::uint32_t lowest, std::uint32_t highest);
Buffer encode_no_procedure(Xid xid);

}  // namespace rpcrdma::rpc
