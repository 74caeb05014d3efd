// The do-nothing NFS server. It shows the most that the measuring client can reach, so on TCP it
// never sleeps, and uses none of our library's loop or transport. On RDMA it has to.

#include <algorithm>
#include <cstring>
#include <vector>

#include "../sockets.hpp"
#include "nfs_client.hpp"
#include "rpcrdma/server.hpp"

namespace rpcrdma::comparison {
namespace {

constexpr std::uint32_t kLastFragment = 0x80000000;
constexpr std::size_t kRepliesPerWrite = 256;

/// The size of the record that these bytes begin with, and of its mark.
std::size_t record_size(std::span<const std::byte> bytes) {
  return 4 + (XdrReader(bytes).get_u32() & ~kLastFragment);
}

/// RFC 5531 §9 and §11. Bulk data is the last of any results here, and needs no padding.
struct HollowReply {
  explicit HollowReply(const Message& record) {
    XdrReader call(record);
    call.get_u32();
    const std::uint32_t xid = call.get_u32();
    call.get_u64();
    const std::uint32_t program = call.get_u32();
    const std::uint32_t version = call.get_u32();
    const std::uint32_t procedure = call.get_u32();
    for (int authenticator = 0; authenticator < 2; ++authenticator) {
      call.get_u32();
      call.get_opaque(400);
    }
    results = hollow_results(program, version, procedure, call);
    const auto size = static_cast<std::uint32_t>(sizeof header - 4 + results.size());
    header = {htonl(kLastFragment | size), htonl(xid), htonl(1)};
  }

  std::array<std::uint32_t, 7> header{};
  Message results;
};

bool send_replies(int socket, std::span<HollowReply> replies) {
  std::vector<iovec> pieces;
  for (HollowReply& reply : replies) {
    pieces.push_back({reply.header.data(), sizeof reply.header});
    pieces.push_back({reply.results.stream.data(), reply.results.stream.size()});
    for (const BulkItem& item : reply.results.bulk) {
      pieces.push_back({item.data.data(), item.data.size()});
    }
  }
  return replies.empty() || send_all(socket, pieces);
}

void answer_hollowly(int socket) {
  constexpr std::size_t kReadAhead = 16384;
  const Buffer input = Buffer::allocate(2 * kMebibyte);
  std::vector<HollowReply> replies;
  std::size_t filled = 0;
  do {
    replies.clear();
    // Little is read beyond the present call, so that next to nothing has to be moved down.
    const std::size_t awaited = record_size(input.bytes().first(filled));
    const std::size_t limit = std::min(input.size(), std::max(awaited, filled) + kReadAhead);
    const std::size_t count =
        receive_some(socket, input.bytes().subspan(filled, limit - filled), Waiting::poll);
    if (count == 0) {
      return;
    }
    Buffer rest = input.slice(0, filled + count);
    for (std::size_t size = record_size(rest.bytes());
         size <= rest.size() && replies.size() < kRepliesPerWrite;
         size = record_size(rest.bytes())) {
      replies.emplace_back(Message{rest.slice(0, size)});
      rest.narrow(size, input.size());
    }
    if (!replies.empty() && !rest.empty()) {
      std::memmove(input.data(), rest.data(), rest.size());
    }
    filled = rest.size();
  } while (send_replies(socket, replies));
}

}  // namespace

void serve_hollow_nfs(const Url& url) {
  if (url.transport == Transport::tcp) {
    serve_connections(std::to_string(url.port), answer_hollowly);
  }
  const auto loop = *EventLoop::create();
  Server server(*loop);
  server.serve_others({[](Request request) {
    request.reply(hollow_results(request.program(), request.version(), request.procedure(),
                                 XdrReader(request.arguments())));
  }});
  if (const auto listening = server.listen(url); !listening) {
    die(listening.error().message);
  }
  say_ready();
  loop->run();
}

}  // namespace rpcrdma::comparison
