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
static_assert(kMaxRequestSize == client::CellPool::kLargestCell);

/// A length of zero says that the buffer holds no request.
void mark_empty(const Buffer& buffer) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  reinterpret_cast<fuse_in_header*>(buffer.data())->len = 0;
  std::atomic_signal_fence(std::memory_order_seq_cst);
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

std::span<std::byte> Inbox::buffer(std::size_t index) {
  slots_.resize(std::max(slots_.size(), index + 1));
  Slot& slot = slots_[index];
  if (slot.buffer.empty()) {
    slot.buffer = journal_.allocate(kMaxRequestSize);
    mark_empty(slot.buffer);
    journal_.save_with(slot.saved, RecordKind::inbox, slot.buffer);
  }
  return slot.buffer.bytes();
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

/// A WRITE's data that nearly fills the buffer takes the buffer with it, and less is copied.
std::optional<Inbox::Item> Inbox::take(FuseChannel& channel, std::size_t size, std::size_t index) {
  Slot& slot = slots_.at(index);
  const ByteView bytes = slot.buffer.bytes().first(size);
  const std::optional<KernelRequest> request = KernelRequest::parse(bytes);
  if (!request) {
    (void)channel.reply(load_struct<fuse_in_header>(bytes).unique, EINVAL);
    mark_empty(slot.buffer);
    return std::nullopt;
  }
  const ByteView written = request->header.opcode == FUSE_WRITE ? request->data : ByteView();
  const bool takes_buffer = written.size() >= slot.buffer.size() - slot.buffer.size() / 8;
  Buffer data = takes_buffer ? slot.buffer.slice(kWriteHeadersSize, written.size())
                             : journal_.allocate(written.size());
  if (!takes_buffer) {
    std::copy_n(written.data(), written.size(), data.data());
  }
  Item item = save(*request, std::move(data));
  mark_empty(slot.buffer);
  if (takes_buffer) {
    slot.saved.erase();
    slot.buffer = {};
  }
  return item;
}

/// A FORGET that was left in the buffer is dropped, which only keeps its inodes for longer.
std::vector<Inbox::Item> Inbox::inherit(FuseChannel& channel) {
  std::vector<Item> items;
  for (client::Record& record : journal_.inherit(RecordKind::request)) {
    items.push_back(read_item(std::move(record)));
  }
  for (const client::Record& inbox : journal_.inherit(RecordKind::inbox)) {
    const ByteView bytes = inbox.data().bytes();
    const auto last = KernelRequest::parse(
        bytes.first(std::min<std::size_t>(load_struct<fuse_in_header>(bytes).len, bytes.size())));
    if (last && last->takes_reply() &&
        std::ranges::count(items, last->header.unique, unique_of) == 0) {
      const std::size_t written = last->header.opcode == FUSE_WRITE ? last->data.size() : 0;
      items.push_back(read_item(save(*last, inbox.data().slice(kWriteHeadersSize, written)).saved));
    }
  }
  std::ranges::sort(items, {}, unique_of);
  std::erase_if(items, [&](const Item& item) { return !channel.is_awaited(unique_of(item)); });
  return items;
}

}  // namespace rpcrdma::mount
