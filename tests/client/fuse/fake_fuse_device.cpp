#include "fake_fuse_device.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "client/fuse/mount_state.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

constexpr std::size_t kEventsKept = 150;

std::string describe_request(fuse_opcode opcode, std::string_view body) {
  switch (opcode) {
    case FUSE_READ:
    case FUSE_WRITE: {
      const auto transfer = decode<fuse_read_in>(body);  // A WRITE begins alike.
      return fmt::format("{} {}+{}", opcode == FUSE_READ ? "READ" : "WRITE", transfer.offset,
                         transfer.size);
    }
    case FUSE_LOOKUP:
      return fmt::format("LOOKUP {}", body.data());
    case FUSE_GETATTR:
      return "GETATTR";
    case FUSE_SETATTR:
      return "SETATTR";
    case FUSE_OPEN:
      return "OPEN";
    case FUSE_FLUSH:
      return "FLUSH";
    case FUSE_RELEASE:
      return "RELEASE";
    case FUSE_SETLKW:
      return "SETLKW";
    default:
      return fmt::format("opcode {}", static_cast<int>(opcode));
  }
}

}  // namespace

FakeFuseDevice::FakeFuseDevice(Scheduler& scheduler, std::uint64_t seed)
    : scheduler_(scheduler), random_(seed) {}

FakeFuseDevice::~FakeFuseDevice() { EXPECT_TRUE(replies_.empty()) << "a request got no reply"; }

int FakeFuseDevice::write(std::span<const iovec> parts) {
  std::string reply;
  for (const iovec& part : parts) {
    reply.append(static_cast<const char*>(part.iov_base), part.iov_len);
  }
  const auto header = decode<fuse_out_header>(reply);
  EXPECT_EQ(header.len, reply.size());
  const auto awaited = replies_.find(header.unique);
  if (awaited == replies_.end() || !awaited->second.empty()) {
    ADD_FAILURE() << "a second reply to request " << header.unique;
    return ENOENT;
  }
  note(fmt::format("#{} answered: error {}, {} bytes", header.unique, -header.error,
                   reply.size() - sizeof header));
  awaited->second = std::move(reply);
  replied_.notify_all();
  return 0;
}

void FakeFuseDevice::deliver(const std::string& request) {
  scatter(request, mount_->inbox.place());
  if (std::optional<Inbox::Item> item = mount_->inbox.take(*this, request.size())) {
    dispatch(*mount_, std::move(*item));
  }
}

Async<void> FakeFuseDevice::await_delivery() {
  const std::uint64_t last = last_unique_;
  while (!undelivered_.empty() && *undelivered_.begin() <= last) {
    co_await replied_.wait(nullptr, std::chrono::milliseconds(1));
  }
}

AsyncResult<std::string> FakeFuseDevice::call(fuse_opcode opcode, NodeId nodeid, pid_t thread,
                                              std::string body) {
  const fuse_in_header header{.len = static_cast<std::uint32_t>(sizeof header + body.size()),
                              .opcode = opcode,
                              .unique = ++last_unique_,
                              .nodeid = nodeid,
                              .pid = static_cast<std::uint32_t>(thread)};
  ++sent_[opcode];
  note(fmt::format("#{} made by {}: {}", header.unique, thread % 100,
                   describe_request(opcode, body)));
  undelivered_.insert(header.unique);
  co_await preempt();
  undelivered_.erase(header.unique);
  note(fmt::format("#{} delivered", header.unique));
  const auto awaited = replies_.try_emplace(header.unique).first;
  deliver(bytes_of(header) + body);
  while (awaited->second.empty()) {
    co_await replied_.wait(nullptr);
  }
  co_await preempt();
  note(fmt::format("#{} taken", header.unique));
  const std::string reply = std::move(replies_.extract(awaited).mapped());
  if (const int error = decode<fuse_out_header>(reply).error; error != 0) {
    co_return client::FileError{-error};
  }
  co_return reply.substr(sizeof(fuse_out_header));
}

Async<void> FakeFuseDevice::preempt() {
  const std::uint64_t most = random_() % 8 == 0 ? 8000 : 200;
  const Duration time = std::chrono::microseconds(random_() % most);
  client::Condition never(scheduler_);
  co_await never.wait(nullptr, time);
}

void FakeFuseDevice::note(std::string event) {
  if (events_.size() == kEventsKept) {
    events_.pop_front();
  }
  events_.emplace_back(scheduler_.now(), std::move(event));
}

std::string FakeFuseDevice::history() const {
  std::string text;
  for (const auto& [time, event] : events_) {
    text += fmt::format("\n{:>9} us  {}", (time - began_) / std::chrono::microseconds(1), event);
  }
  return text;
}

}  // namespace rpcrdma::mount
