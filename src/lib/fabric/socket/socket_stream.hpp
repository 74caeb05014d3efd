#pragma once

#include <memory>
#include <optional>

#include "lib/fabric/socket/closer.hpp"
#include "lib/fabric/socket/keepalive_monitor.hpp"
#include "lib/fabric/stream.hpp"
#include "rpcrdma/event_loop.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fabric {

Address local_address(int socket);

class SocketStream final : public Stream {
 public:
  enum class State : std::uint8_t { connecting, open, ended };

  /// Takes over a non-blocking socket that is connecting or open.
  static Result<std::unique_ptr<Stream>, Fault> adopt(EventLoop& loop,
                                                      std::shared_ptr<Closer> closer,
                                                      UniqueFd socket, State state,
                                                      const Address& peer,
                                                      const PathOptions& options);
  ~SocketStream() override { close(CloseMode::abort); }

  void observe(StreamObserver& observer) override { observer_ = &observer; }
  void want(bool readable, bool writable) override;
  Result<std::size_t, Fault> read(std::span<const iovec> into) override;
  Result<std::size_t, Fault> write(std::span<const iovec> from) override;
  void close(CloseMode mode) override;
  std::uint64_t bytes_taken() const override;
  Address local() const override { return local_; }
  Address peer() const override { return peer_; }

 private:
  SocketStream(EventLoop& loop, std::shared_ptr<Closer> closer, UniqueFd socket, State state,
               const Address& peer, const PathOptions& options);

  void on_ready(Readiness ready);
  void finish_connecting();
  Result<std::size_t, Fault> result_of(int number);
  const Fault& record_fault(Fault fault);
  void fail(Fault fault);

  std::shared_ptr<Closer> closer_;
  UniqueFd socket_;
  State state_;
  Address local_;
  Address peer_;
  Readiness wanted_;
  std::uint64_t bytes_written_ = 0;
  StreamObserver* observer_ = nullptr;
  std::optional<Fault> first_fault_;  ///< The kernel tells the cause only once.
  KeepaliveMonitor monitor_;
  EventLoop::Watch watch_;
};

}  // namespace rpcrdma::fabric
