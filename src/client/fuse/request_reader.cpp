#include "client/fuse/request_reader.hpp"

#include <algorithm>

namespace rpcrdma::mount {

void RequestReader::prepare(bool is_short_of_memory) {
  const std::size_t most = is_short_of_memory ? 1 : threads_.limit() + 1;
  slots_.resize(std::clamp<std::size_t>(large_writes_, 1, most));
  inbox_.keep_buffers(slots_.size());
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    slots_[index] = {index, inbox_.place(index)};
  }
}

RequestReader::Queue RequestReader::read() {
  const auto read_one = [this](std::size_t index) {
    slots_[index].received = device_.read(slots_[index].place.parts());
  };
  if (slots_.size() == 1) {
    read_one(0);
  } else {
    threads_.run_together(slots_.size(), read_one);
  }
  const bool has_ended =
      std::ranges::any_of(slots_, [](const Slot& slot) { return slot.received.ended; });
  std::erase_if(slots_, [](const Slot& slot) { return slot.received.size == 0; });
  std::ranges::sort(slots_, std::greater(), [](const Slot& slot) {
    return static_cast<const fuse_in_header*>(slot.place.all[0].iov_base)->unique;
  });
  if (slots_.empty()) {
    large_writes_ = 0;
    inbox_.keep_buffers(1);
  }
  if (has_ended) {
    return Queue::ended;
  }
  return slots_.empty() ? Queue::drained : Queue::may_have_more;
}

std::optional<Inbox::Item> RequestReader::take() {
  std::optional<Inbox::Item> item;
  for (; !item && !slots_.empty(); slots_.pop_back()) {
    item = inbox_.take(device_, slots_.back().received.size, slots_.back().index);
  }
  if (item) {
    large_writes_ = item->data.size() >= CopyThreads::kLeastSize ? large_writes_ + 1 : 0;
  }
  return item;
}

}  // namespace rpcrdma::mount
