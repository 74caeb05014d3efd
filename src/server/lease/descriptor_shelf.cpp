// The shelf's thread makes its system calls without libc's wrappers, since ThreadSanitizer follows
// descriptors by number and takes them all to be in one table.

#include "server/lease/descriptor_shelf.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <cstring>

namespace rpcrdma::storage {
namespace {

/// A datagram of one byte, with room for a batch of descriptors.
struct RightsMessage {
  explicit RightsMessage(std::size_t count) {
    header.msg_iov = &payload;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_SPACE(count * sizeof(int));
  }

  char byte = 0;
  iovec payload{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(DescriptorShelf::kMaxBatch * sizeof(int))> control{};
  msghdr header{};
};

bool send_rights(int socket, std::span<const int> descriptors) {
  RightsMessage message(descriptors.size());
  cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
  std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  return ::syscall(SYS_sendmsg, socket, &message.header, MSG_DONTWAIT) == 1;
}

/// Returns fewer than were sent if this thread's table is full.
std::vector<int> receive_rights(int socket) {
  RightsMessage message(DescriptorShelf::kMaxBatch);
  const bool has_come =
      ::syscall(SYS_recvmsg, socket, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) == 1;
  const cmsghdr* const rights = has_come ? CMSG_FIRSTHDR(&message.header) : nullptr;
  std::vector<int> numbers(rights != nullptr ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0);
  if (!numbers.empty()) {
    std::memcpy(numbers.data(), CMSG_DATA(rights), numbers.size() * sizeof(int));
  }
  return numbers;
}

constexpr long kCloseRange = 436;
constexpr int kFirstOwn = 3;

/// Gives this thread a table of its own, with only `socket` and the standard streams in it.
bool leave_shared_table(int socket) {
  constexpr unsigned kUnshare = 2;
  return ::syscall(kCloseRange, socket + 1, ~0U, kUnshare) == 0 &&
         (socket <= kFirstOwn || ::syscall(kCloseRange, kFirstOwn, socket - 1, 0) == 0);
}

}  // namespace

ShelfChannel::ShelfChannel() {
  if (std::array<int, 2> ends{};
      ::socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends.data()) == 0) {
    outer.reset(ends[0]);
    inner.reset(ends[1]);
  }
}

std::unique_ptr<DescriptorShelf> DescriptorShelf::open(const ShelfChannel& channel) {
  std::unique_ptr<DescriptorShelf> shelf(new DescriptorShelf(channel));
  auto job = BackgroundJob::start("lease-shelf", [self = shelf.get()] { self->serve(); });
  if (!job) {
    return nullptr;
  }
  shelf->job_ = std::move(*job);
  bool& has_own_table = shelf->has_own_table_;
  shelf->run([&] { has_own_table = channel.inner && leave_shared_table(channel.inner.get()); });
  return has_own_table ? std::move(shelf) : nullptr;
}

DescriptorShelf::~DescriptorShelf() {
  // A thread counts as ended before the kernel has closed its files, and the next server needs
  // them.
  if (has_own_table_) {
    run([] { ::syscall(kCloseRange, kFirstOwn, ~0U, 0); });
  }
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  job_.wait();
}

void DescriptorShelf::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return work_ != nullptr || is_stopping_; });
    if (is_stopping_) {
      return;
    }
    (*std::exchange(work_, nullptr))();
    lock.unlock();
    changed_.notify_all();
    lock.lock();
  }
}

void DescriptorShelf::run(const Task& work) {
  std::unique_lock lock(mutex_);
  work_ = &work;
  changed_.notify_all();
  changed_.wait(lock, [&] { return work_ == nullptr; });
}

std::vector<int> DescriptorShelf::put(std::span<const int> descriptors,
                                      const Function<void(std::size_t, int)>& on_arrival) {
  std::vector<int> numbers;
  if (!send_rights(channel_.outer.get(), descriptors)) {
    return numbers;
  }
  run([&] {
    numbers = receive_rights(channel_.inner.get());
    if (numbers.size() != descriptors.size()) {
      for (const int number : std::exchange(numbers, {})) {
        ::syscall(SYS_close, number);
      }
    }
    for (std::size_t index = 0; index < numbers.size(); ++index) {
      on_arrival(index, numbers[index]);
    }
  });
  size_ += numbers.size();
  return numbers;
}

UniqueFd DescriptorShelf::receive_one() const {
  const std::vector<int> received = receive_rights(channel_.outer.get());
  return UniqueFd(received.empty() ? -1 : received.front());
}

UniqueFd DescriptorShelf::copy(int number) {
  run([&] { send_rights(channel_.inner.get(), {&number, 1}); });
  return receive_one();
}

UniqueFd DescriptorShelf::take(int number) {
  run([&] {
    send_rights(channel_.inner.get(), {&number, 1});
    ::syscall(SYS_close, number);
  });
  --size_;
  return receive_one();
}

}  // namespace rpcrdma::storage
