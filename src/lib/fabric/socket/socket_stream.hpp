#pragma once

#include <memory>
#include <optional>

#include "lib/base/turn.hpp"
#include "lib/fabric/socket/closer.hpp"
#include "lib/fabric/socket/keepalive_monitor.hpp"
#include "lib/fabric/stream.hpp"
#include "rpcrdma/event_loop.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fabric {

Address local_address(int socket);

/// What the sockets of one network share.
struct SocketGroup {
  explicit SocketGroup(EventLoop& loop) : closer(loop) {}

  Closer closer;
  int last_writer = -1;             ///< A descriptor.
  std::uint64_t writes_in_row = 0;  ///< By that socket, since it was last polled in vain.
};

struct DetachedSocket final : DetachedConnection {
  UniqueFd socket;
  PathOptions options;
};

/// A socket that has all of its group's traffic waits for the answer to a write by reading, while
/// the loop polls. The read that finds the answer is then the only system call between its
/// arrival and its handling. At other times, and among several busy sockets, epoll costs less.
class SocketStream final : public Stream, private detail::Poller {
 public:
  enum class State : std::uint8_t { connecting, open, ended };

  /// Takes over a non-blocking socket that is connecting or open.
  static Result<std::unique_ptr<Stream>, Fault> adopt(EventLoop& loop,
                                                      std::shared_ptr<SocketGroup> group,
                                                      UniqueFd socket, State state,
                                                      const Address& peer,
                                                      const PathOptions& options);
  ~SocketStream() override { close(CloseMode::abort); }

  void observe(StreamObserver& observer) override { observer_ = &observer; }
  void want(bool readable, bool writable) override;
  Result<std::size_t, Fault> read(std::span<const iovec> into) override;
  Result<std::size_t, Fault> write(std::span<const iovec> from) override;
  void close(CloseMode mode) override;
  std::unique_ptr<DetachedConnection> detach() override;
  std::uint64_t bytes_taken() const override;
  Address local() const override { return local_; }
  Address peer() const override { return peer_; }

 private:
  SocketStream(EventLoop& loop, std::shared_ptr<SocketGroup> group, UniqueFd socket, State state,
               const Address& peer, const PathOptions& options);

  void on_ready(Readiness ready);
  void expect_answer();
  bool poll() override;
  bool arm() override;
  void finish_connecting();
  Result<std::size_t, Fault> result_of(int number);
  const Fault& record_fault(Fault fault);
  void fail(Fault fault);

  EventLoop& loop_;
  std::shared_ptr<SocketGroup> group_;
  UniqueFd socket_;
  State state_;
  Address local_;
  Address peer_;
  PathOptions options_;
  Readiness wanted_;
  std::uint64_t bytes_written_ = 0;
  bool has_read_ = false;  ///< Since poll() began.
  int empty_polls_ = 0;    ///< Since the last write.
  StreamObserver* observer_ = nullptr;
  std::optional<Fault> first_fault_;  ///< The kernel tells the cause only once.
  KeepaliveMonitor monitor_;
  EventLoop::Watch watch_;
};

}  // namespace rpcrdma::fabric
