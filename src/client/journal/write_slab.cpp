#include "client/journal/write_slab.hpp"

namespace rpcrdma::client {

void WriteSlab::open() {
  close();
  if (journal_.arena() == nullptr || *alive_ >= kMaxAlive) {
    return;
  }
  ++*alive_;
  Buffer cell = journal_.allocate(CellPool::kLargestCell);
  const std::span<std::byte> pages = cell.bytes().subspan(CellPool::kHeadroom);
  const Buffer counted =
      Buffer::wrap(pages, [kept = std::move(cell), alive = alive_] { --*alive; });
  journal_.save_with(saved_, RecordKind::write_slab, counted, std::uint8_t{0});
}

}  // namespace rpcrdma::client
