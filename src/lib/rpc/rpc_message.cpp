#include "lib/rpc/rpc_message.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <initializer_list>

#include "lib/base/pieces.hpp"
#include "rpcrdma/xdr.hpp"
#include "support/wording.hpp"

namespace rpcrdma::rpc {
namespace {

constexpr std::uint32_t kRpcVersion = 2;
constexpr std::size_t kFixedCallSize = 24;  ///< From the XID to the procedure.
constexpr std::size_t kMaxAuthSize = 400;
constexpr std::size_t kMaxHostNameSize = 255;

/// With an empty verifier, which is what servers send for our two flavors, and room for a mismatch.
constexpr std::size_t kReplyHeaderSize = 32;

// These go on the wire as they are, so they are plain words and not scoped enums.
enum MessageType : std::uint32_t { kCall = 0, kReply = 1 };
enum Flavor : std::uint32_t { kAuthNone = 0, kAuthSys = 1 };
enum ReplyStat : std::uint32_t { kMsgAccepted = 0, kMsgDenied = 1 };
enum RejectStat : std::uint32_t { kRpcMismatch = 0, kAuthError = 1 };
enum AuthStat : std::uint32_t { kAuthBadCred = 1, kAuthBadVerf = 3, kAuthTooWeak = 5 };
enum AcceptStat : std::uint32_t {
  kSuccess = 0,
  kProgUnavail = 1,
  kProgMismatch = 2,
  kProcUnavail = 3,
  kGarbageArgs = 4,
  kSystemErr = 5,
};

void append(XdrWriter& writer, std::initializer_list<std::uint32_t> words) {
  for (const std::uint32_t word : words) {
    writer.put_u32(word);
  }
}

[[gnu::cold, gnu::noinline]] Buffer accepted(Xid xid,
                                             std::initializer_list<std::uint32_t> outcome) {
  XdrWriter writer;
  append(writer, {xid, kReply, kMsgAccepted, kAuthNone, 0});
  append(writer, outcome);
  return writer.finish().stream;
}

[[gnu::cold, gnu::noinline]] Buffer denied(Xid xid, std::initializer_list<std::uint32_t> outcome) {
  XdrWriter writer;
  append(writer, {xid, kReply, kMsgDenied});
  append(writer, outcome);
  return writer.finish().stream;
}

std::byte* put_auth_sys(std::byte* out, const Credentials& credentials,
                        std::string_view host_name) {
  const std::string_view name = host_name.substr(0, kMaxHostNameSize);
  const std::size_t groups = std::min(credentials.groups.size(), Credentials::kMaxGroups);
  constexpr std::size_t kFixedWords = 5;
  const std::size_t size = (kFixedWords + groups) * 4 + xdr_padded(name.size());
  out = put_words(out, kAuthSys, static_cast<std::uint32_t>(size), /*stamp*/ 0U,
                  static_cast<std::uint32_t>(name.size()));
  put_words(out + name.size() / 4 * 4, 0U);  // The padding.
  std::copy_n(reinterpret_cast<const std::byte*>(name.data()), name.size(), out);
  out = put_words(out + xdr_padded(name.size()), credentials.uid, credentials.gid,
                  static_cast<std::uint32_t>(groups));
  for (const std::uint32_t group : std::span(credentials.groups).first(groups)) {
    out = put_words(out, group);
  }
  return out;
}

bool get_auth_sys(std::span<const std::byte> body, DecodedCall& call) {
  XdrReader reader(body);
  reader.get_u32();  // The stamp means nothing to us.
  call.machine_name = reader.get_string(kMaxHostNameSize);
  Credentials& credentials = call.credentials ? *call.credentials : call.credentials.emplace();
  credentials.uid = reader.get_u32();
  credentials.gid = reader.get_u32();
  const std::size_t groups = reader.get_u32();
  if (groups > Credentials::kMaxGroups) {
    return false;
  }
  credentials.groups.resize(groups);
  std::ranges::generate(credentials.groups, [&] { return reader.get_u32(); });
  return reader.ok();
}

/// The stream up to the first bulk item, which is where the whole header must be.
std::span<const std::byte> head_of(const Message& message) {
  const std::span<const std::byte> stream = message.stream.bytes();
  return message.bulk.empty()
             ? stream
             : stream.first(
                   std::min(stream.size(), message.bulk.front().position.value_or(stream.size())));
}

/// An opaque_auth. Returns its flavor, unless it is cut short or too long.
inline std::optional<std::uint32_t> get_auth(XdrReader& reader, std::span<const std::byte>& body) {
  const std::byte* words = reader.get_fixed(8).data();
  if (words == nullptr || word_at(words, 1) > kMaxAuthSize) {
    return std::nullopt;
  }
  body =
      word_at(words, 1) == 0 ? std::span<const std::byte>() : reader.get_fixed(word_at(words, 1));
  return reader.ok() ? std::optional(word_at(words, 0)) : std::nullopt;
}

/// The answer to a call that is too short, or is no call of version 2.
[[gnu::cold, gnu::noinline]] Buffer refuse_fixed_words(const Message& call) {
  XdrReader reader(call);
  const Xid xid = reader.get_u32();
  const bool is_call = reader.get_u32() == kCall;
  if (reader.get_u32() != kRpcVersion && is_call && reader.ok()) {
    return denied(xid, {kRpcMismatch, kRpcVersion, kRpcVersion});
  }
  return accepted(xid, {kGarbageArgs});
}

Error unreadable_reply() {
  return {ErrorCode::bad_reply, EPROTO, "the server's reply is not valid RPC"};
}

Error read_denial(XdrReader& reader) {
  if (reader.get_u32() == kRpcMismatch) {
    return {ErrorCode::version_unavailable, EPROTONOSUPPORT,
            "the server does not speak RPC version 2"};
  }
  const std::uint32_t status = reader.get_u32();
  return {ErrorCode::denied,
          EACCES,
          status == kAuthTooWeak
              ? "the server wants stronger credentials, or a source port below 1024"
              : fmt::format("the server refused the credentials (auth_stat {})", status),
          {},
          status};
}

Error read_failure(std::uint32_t status, XdrReader& reader) {
  switch (status) {
    case kProgUnavail:
      return {ErrorCode::program_unavailable, EPROTONOSUPPORT,
              "the server does not offer that RPC program on this port"};
    case kProgMismatch: {
      const std::uint32_t lowest = reader.get_u32();
      const std::uint32_t highest = reader.get_u32();
      return {ErrorCode::version_unavailable,
              EPROTONOSUPPORT,
              fmt::format("the server offers only versions {} to {} of that RPC program", lowest,
                          highest),
              {lowest, highest}};
    }
    case kProcUnavail:
      return {ErrorCode::procedure_unavailable, EOPNOTSUPP,
              "the server does not offer that procedure"};
    case kGarbageArgs:
      return {ErrorCode::bad_arguments, EIO, "the server could not decode the call's arguments"};
    case kSystemErr:
      return {ErrorCode::server_fault, EIO, "the server failed while it ran the call"};
    default:
      return unreadable_reply();
  }
}

/// One that is not a success with an empty verifier.
[[gnu::cold, gnu::noinline]] Result<void> decode_unusual_reply(Message& reply) {
  XdrReader reader(reply);
  reader.get_u64();  // The envelope.
  if (reader.get_bool()) {
    const Error denial = read_denial(reader);
    return reader.ok() ? denial : unreadable_reply();
  }
  reader.get_u32();  // Neither of our flavors has a verifier to check.
  reader.get_opaque(kMaxAuthSize);
  if (const std::uint32_t status = reader.get_u32(); status != kSuccess) {
    return read_failure(status, reader);
  }
  if (!reader.ok()) {
    return unreadable_reply();
  }
  drop_front(reply, reader.offset());
  return {};
}

[[gnu::cold, gnu::noinline]] Error too_large(std::size_t size) {
  return {ErrorCode::too_large, EMSGSIZE,
          fmt::format("the call is {} and the limit is {}; send its data in parts",
                      format_bytes(size), format_bytes(kMaxMessageSize))};
}

}  // namespace

Result<void> EncodedCall::encode(const Call& call, std::string_view host_name) {
  std::byte* out = put_words(header_.data(), xid, kCall, kRpcVersion, call.program, call.version,
                             call.procedure);
  out = call.credentials ? put_auth_sys(out, *call.credentials,
                                        call.machine_name.empty() ? host_name : call.machine_name)
                         : put_words(out, kAuthNone, 0U);
  message.header = {header_.data(), put_words(out, kAuthNone, 0U)};

  if (const std::size_t size = message.header.size() + call.arguments.size();
      size > kMaxMessageSize) {
    return too_large(size);
  }
  if (!call.arguments.stream.empty()) {
    message.body.stream = call.arguments.stream.share();
  }
  for (const BulkItem& item : call.arguments.bulk) {
    add_bulk(message.body.bulk, item.position, item.data.share());
  }
  // No reply is larger than the limit, so room beyond it would be wasted.
  max_reply_size =
      kReplyHeaderSize + std::min(call.max_results_size, kMaxMessageSize - kReplyHeaderSize);
  max_bulk_size = std::min(call.max_bulk_size, kMaxMessageSize);
  if (!call.bulk_destination.empty()) {
    bulk_destination = call.bulk_destination.share();
  }
  user = call.credentials ? std::uint64_t{call.credentials->uid} + 1 : 0;
  return {};
}

Result<void> decode_reply(Message& reply) {
  const std::byte* words = XdrReader(head_of(reply)).get_fixed(sizeof(SuccessHeader)).data();
  if (words != nullptr && word_at(words, 2) == kMsgAccepted && word_at(words, 4) == 0 &&
      word_at(words, 5) == kSuccess) {
    drop_front(reply, sizeof(SuccessHeader));
    return {};
  }
  return decode_unusual_reply(reply);
}

Result<void, Buffer> decode_call(Message&& call, DecodedCall& decoded) {
  XdrReader reader(head_of(call));
  const std::byte* words = reader.get_fixed(kFixedCallSize).data();
  if (words == nullptr || word_at(words, 1) != kCall || word_at(words, 2) != kRpcVersion) {
    return refuse_fixed_words(call);
  }
  decoded.xid = word_at(words, 0);
  decoded.program = word_at(words, 3);
  decoded.version = word_at(words, 4);
  decoded.procedure = word_at(words, 5);
  std::span<const std::byte> body;
  const std::optional<std::uint32_t> flavor = get_auth(reader, body);
  if (flavor == kAuthNone) {
    decoded.credentials.reset();
    decoded.machine_name = {};
  } else if (flavor != kAuthSys || !get_auth_sys(body, decoded)) {
    return denied(decoded.xid, {kAuthError, kAuthBadCred});
  }
  if (!get_auth(reader, body)) {
    return denied(decoded.xid, {kAuthError, kAuthBadVerf});
  }
  if (flavor == kAuthSys) {
    decoded.header = call.stream.slice(0, reader.offset());
  }
  drop_front(call, reader.offset());
  move_into(decoded.arguments, call);
  return {};
}

SuccessHeader encode_success(Xid xid) {
  SuccessHeader header;
  put_words(header.data(), xid, kReply, kMsgAccepted, kAuthNone, 0U, kSuccess);
  return header;
}

Buffer encode_refusal(Xid xid, Refusal refusal) {
  if (refusal == Refusal::weak_credentials) {
    return denied(xid, {kAuthError, kAuthTooWeak});
  }
  return accepted(xid, {refusal == Refusal::bad_arguments ? kGarbageArgs : kSystemErr});
}

Buffer encode_refusal(Xid xid, const Error& error) {
  switch (error.code) {
    case ErrorCode::denied:
      return denied(xid, {kAuthError, std::max<std::uint32_t>(error.auth_status, kAuthBadCred)});
    case ErrorCode::program_unavailable:
      return encode_no_program(xid);
    case ErrorCode::version_unavailable:
      return encode_no_version(xid, error.versions.lowest, error.versions.highest);
    case ErrorCode::procedure_unavailable:
      return encode_no_procedure(xid);
    case ErrorCode::bad_arguments:
      return encode_refusal(xid, Refusal::bad_arguments);
    default:
      return encode_refusal(xid, Refusal::server_fault);
  }
}

Buffer encode_no_program(Xid xid) { return accepted(xid, {kProgUnavail}); }

Buffer encode_no_version(Xid xid, std::uint32_t lowest, std::uint32_t highest) {
  return accepted(xid, {kProgMismatch, lowest, highest});
}

Buffer encode_no_procedure(Xid xid) { return accepted(xid, {kProcUnavail}); }

}  // namespace rpcrdma::rpc
