#include "client/fuse/inbox.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "client/rpc/remote_export.hpp"

namespace rpcrdma::mount {
namespace {

using client::RecordKind;

constexpr std::size_t kWriteHeadersSize = sizeof(fuse_in_header) + sizeof(fuse_write_in);
constexpr std::size_t kMaxRequestSize = kWriteHeadersSize + client::kMaxTransferSize;
constexpr std::size_t kNearlyFull = kMaxRequestSize - kMaxRequestSize / 8;
static_assert(kMaxRequestSize == client::CellPool::kLargestCell);

/// A length of zero says that the buffer holds no request.
void mark_empty(const Buffer& buffer) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  reinterpret_cast<fuse_in_header*>(buffer.data())->len = 0;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

ByteView written_by(const KernelRequest& request) {
  return request.header.opcode == FUSE_WRITE ? request.data : ByteView();
}

/// Returns true if the request is a WRITE whose data is all in the slab's room. Otherwise it makes
/// the request whole in the buffer.
bool gather(const client::WriteSlab& slab, const Buffer& buffer, std::size_t size) {
  const std::size_t spilled = size - std::min(size, kWriteHeadersSize);
  const std::span<std::byte> room = slab.room();
  if (spilled > 0 && spilled <= room.size() &&
      load_struct<fuse_in_header>(buffer.bytes()).opcode == FUSE_WRITE) {
    return true;
  }
  std::copy_n(room.data(), std::min(spilled, room.size()), buffer.data() + kWriteHeadersSize);
  return false;
}

std::uint64_t unique_of(const Inbox::Item& item) { return item.request.header.unique; }

Inbox::Item read_item(client::Record record) {
  KernelRequest request;
  ByteView header;
  record.read(header, request.fixed, request.name, request.second_name, request.data);
  request.header = load_struct<fuse_in_header>(header);
  Buffer data = record.data().share();
  return {request, std::move(data), std::move(record)};
}

}  // namespace

Inbox::Place Inbox::place(std::size_t index) {
  slots_.resize(std::max(slots_.size(), index + 1));
  Slot& slot = slots_[index];
  if (slot.buffer.empty()) {
    slot.buffer = journal_.allocate(kMaxRequestSize);
    mark_empty(slot.buffer);
    journal_.save_with(slot.saved, RecordKind::inbox, slot.buffer, index);
  }
  const std::span<std::byte> bytes = slot.buffer.bytes();
  const std::span<std::byte> room = slab_.room();
  if (index > 0 || room.empty()) {
    return {{{{bytes.data(), bytes.size()}}}, 1};
  }
  const std::span<std::byte> rest = bytes.subspan(kWriteHeadersSize + room.size());
  return {
      {{{bytes.data(), kWriteHeadersSize}, {room.data(), room.size()}, {rest.data(), rest.size()}}},
      3};
}

Inbox::Item Inbox::save(const KernelRequest& request, Buffer data) {
  Item item{request, std::move(data)};
  if (request.takes_reply()) {
    journal_.save_with(item.saved, RecordKind::request, item.data, view_of(request.header),
                       request.fixed, request.name, request.second_name,
                       item.data.empty() ? request.data : ByteView());
  }
  return item;
}

/// A WRITE's data stays where it was read, unless it would keep much more than itself alive.
std::optional<Inbox::Item> Inbox::take(FuseChannel& channel, std::size_t size, std::size_t index) {
  Slot& slot = slots_.at(index);
  const ByteView bytes = slot.buffer.bytes().first(size);
  const bool is_in_slab = index == 0 && gather(slab_, slot.buffer, size);
  const std::optional<KernelRequest> request = KernelRequest::parse(bytes);
  if (!request) {
    (void)channel.reply(load_struct<fuse_in_header>(bytes).unique, EINVAL);
    mark_empty(slot.buffer);
    return std::nullopt;
  }
  const ByteView written = written_by(*request);
  const bool takes_buffer = !is_in_slab && written.size() >= kNearlyFull;
  Buffer data;
  if (is_in_slab) {
    data = slab_.peek(written.size());
  } else if (takes_buffer) {
    data = slot.buffer.slice(kWriteHeadersSize, written.size());
  } else {
    data = journal_.allocate(written.size());
    std::copy_n(written.data(), written.size(), data.data());
  }
  Item item = save(*request, std::move(data));
  mark_empty(slot.buffer);
  if (takes_buffer) {
    slot.saved.erase();
    slot.buffer = {};
  }
  if (is_in_slab) {
    slab_.advance(written.size());
  }
  if (index == 0) {
    prepare_slab(*request);
  }
  return item;
}

/// Expects another write like this one, until a file is closed.
void Inbox::prepare_slab(const KernelRequest& request) {
  const std::size_t size = written_by(request).size();
  if (request.header.opcode == FUSE_RELEASE || size >= kNearlyFull) {
    slab_.close();
  } else if (size >= client::Arena::kLeastRegistered && size > slab_.room().size()) {
    slab_.open();
  }
}

/// A FORGET that was left in the buffer is dropped, which only keeps its inodes for longer.
std::vector<Inbox::Item> Inbox::inherit(FuseChannel& channel) {
  std::vector<Item> items;
  for (client::Record& record : journal_.inherit(RecordKind::request)) {
    items.push_back(read_item(std::move(record)));
  }
  client::WriteSlab slab(journal_);
  slab.inherit();
  for (const client::Record& inbox : journal_.inherit(RecordKind::inbox)) {
    const Buffer& buffer = inbox.data();
    std::size_t index = 0;
    inbox.read(index);
    const std::size_t length =
        std::min<std::size_t>(load_struct<fuse_in_header>(buffer.bytes()).len, buffer.size());
    const bool is_in_slab = index == 0 && gather(slab, buffer, length);
    const auto last = KernelRequest::parse(buffer.bytes().first(length));
    if (last && last->takes_reply() &&
        std::ranges::count(items, last->header.unique, unique_of) == 0) {
      const std::size_t size = written_by(*last).size();
      Buffer data = is_in_slab ? slab.peek(size) : buffer.slice(kWriteHeadersSize, size);
      items.push_back(read_item(save(*last, std::move(data)).saved));
    }
  }
  std::ranges::sort(items, {}, unique_of);
  std::erase_if(items, [&](const Item& item) { return !channel.is_awaited(unique_of(item)); });
  return items;
}

}  // namespace rpcrdma::mount
