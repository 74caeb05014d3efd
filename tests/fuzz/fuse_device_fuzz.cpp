// Requests from /dev/fuse, and the replies that are built from them or from a server's names.

#include <cstring>
#include <functional>

#include "client/fuse/device/kernel_request.hpp"
#include "client/fuse/device/replies.hpp"
#include "fuzz/rig/fuzz.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace mount;

void check_listing(std::string_view name, std::size_t capacity) {
  DirectoryReply reply(capacity);
  std::size_t count = 0;
  for (; reply.has_room_for(name); ++count) {
    reply.add(name, {}, count);
  }
  require(reply.bytes().size() <= capacity, "a listing fits the kernel's buffer");
  require(count == 0 || reply.bytes().size() / count % 8 == 0, "its entries are aligned");
}

void check_handshake(const InitIn& offer) {
  if (const auto agreed = answer_init(offer, {~std::uint64_t{0}, 1 << 20, 128})) {
    require((agreed->flags & ~offer.flags) == 0 && (agreed->flags2 & ~offer.flags2) == 0,
            "only what is offered is taken");
  }
}

}  // namespace

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  std::string body(sizeof(fuse_setattr_in), '\0');
  body.append("name\0other\0value", 16);
  for (std::uint32_t opcode = 0; opcode <= kOpcodeSyncfs + 1; ++opcode) {
    const fuse_in_header header{.opcode = opcode, .unique = 2};
    seeds.emplace_back().flag(true).bytes(view_of(header)).bytes(bytes_of(body));
  }
  return seeds;
}

void run(Input input) {
  const bool mends_length = input.flag();
  const Bytes given = input.rest();
  std::vector<std::byte> bytes(given.begin(), given.end());
  if (const auto size = static_cast<std::uint32_t>(bytes.size()); mends_length && size >= 4) {
    std::memcpy(bytes.data(), &size, sizeof size);
  }
  const std::optional<KernelRequest> request = KernelRequest::parse(bytes);
  if (!request) {
    return;
  }
  const std::byte* next = bytes.data() + sizeof(fuse_in_header);
  for (const Bytes part :
       {request->fixed, bytes_of(request->name), bytes_of(request->second_name), request->data}) {
    if (!part.empty()) {
      require(std::less_equal()(next, part.data()), "the parts follow each other");
      next = part.data() + part.size();
    }
  }
  require(std::less_equal<const std::byte*>()(next, bytes.data() + bytes.size()),
          "the parts lie within the request");
  if (request->header.opcode == FUSE_BATCH_FORGET) {
    require(request->forgets().size() == request->arguments<fuse_batch_forget_in>().count,
            "a batch has as many items as it says");
  }
  check_handshake(request->arguments<InitIn>());
  check_listing(request->name, request->header.uid % 8192);
}

}  // namespace rpcrdma::fuzz
