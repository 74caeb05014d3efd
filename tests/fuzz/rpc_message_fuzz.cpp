// The headers of RPC calls and replies, with their credentials.

#include <algorithm>

#include "fuzz/rig/fuzz.hpp"
#include "lib/rpc/rpc_message.hpp"
#include "rpcrdma/xdr.hpp"
#include "world/wire.hpp"

namespace rpcrdma::fuzz {
namespace {

constexpr std::uint8_t kNoBulk = 0xff;

/// A Read chunk may claim any word of the stream as its place, even one inside the header.
Message take_message(Input& input) {
  const std::size_t position = input.u8() * std::size_t{4};
  Message message{.stream = Buffer::copy_of(input.rest())};
  if (position <= message.stream.size()) {
    message.bulk.push_back({position, Buffer::copy_of(bytes_of("bulk!"))});
  }
  return message;
}

std::string flat(const Message& message) {
  std::string bytes(message.size(), '\0');
  message.copy_to(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void require_tail(const Message& part, const Message& whole) {
  require(flat(whole).ends_with(flat(part)), "what follows the header is unchanged");
  require(std::ranges::all_of(
              part.bulk, [&](const BulkItem& item) { return item.position <= part.stream.size(); }),
          "bulk items lie within the stream");
}

void try_as_call(const Message& message) {
  const auto call = sim::decoded_call(message.share());
  if (!call) {
    const Result<Message> refusal = sim::results_of({.stream = call.error().share()});
    require(!refusal && refusal.error().code != ErrorCode::bad_reply, "a refusal reads as one");
    return;
  }
  require_tail(call->arguments, message);
  require(!call->credentials || call->credentials->groups.size() <= Credentials::kMaxGroups,
          "the groups are within their limit");

  const auto resent = sim::call_message(call->xid,
                                        {.program = call->program,
                                         .version = call->version,
                                         .procedure = call->procedure,
                                         .credentials = call->credentials,
                                         .arguments = call->arguments.share()},
                                        call->machine_name);
  const auto again = sim::decoded_call(resent.share());
  require(again && again->xid == call->xid && again->program == call->program &&
              again->version == call->version && again->procedure == call->procedure &&
              again->credentials == call->credentials &&
              again->machine_name == call->machine_name &&
              flat(again->arguments) == flat(call->arguments),
          "a call survives a round trip");
}

void try_as_reply(const Message& message) {
  const Result<Message> results = sim::results_of(message.share());
  if (results) {
    require_tail(*results, message);
    const Result<Message> again = sim::results_of(sim::reply_message(1, *results));
    require(again && flat(*again) == flat(*results), "results survive a round trip");
    return;
  }
  const Error& error = results.error();
  require_printable(error.message);
  require(error.number > 0, "an error has a number");
  const Result<Message> again = sim::results_of({.stream = rpc::encode_refusal(1, error)});
  require(!again && (error.code == ErrorCode::bad_reply || again.error().code == error.code),
          "a refusal survives a round trip");
}

}  // namespace

std::vector<Seed> make_seeds() {
  XdrWriter writer;
  writer.put_string("payload");
  writer.put_u32(5);
  const Message body = writer.finish();
  std::vector<Seed> seeds;
  const auto add = [&seeds](Bytes stream) {
    seeds.emplace_back().u8(kNoBulk).bytes(stream);
    seeds.emplace_back().u8(stream.size() / 4).bytes(stream);
  };
  for (const auto& credentials : {std::optional<Credentials>(), {{7, 8, {9, 10}}}}) {
    const Call call{.program = 100003, .credentials = credentials, .arguments = body.share()};
    add(sim::call_message(1, call, "client").stream.bytes());
  }
  add(sim::reply_message(1, body).stream.bytes());
  add(rpc::encode_no_version(1, 3, 4).bytes());
  add(rpc::encode_refusal(1, Refusal::weak_credentials).bytes());
  return seeds;
}

void run(Input input) {
  const Message message = take_message(input);
  try_as_call(message);
  try_as_reply(message);
}

}  // namespace rpcrdma::fuzz
