// Simulated TCP. Reads and writes are cut short at random, and buffers are as small as asked.

#include <algorithm>
#include <cstring>

#include "world/port_listener.hpp"

namespace rpcrdma::sim {
namespace {

Fault reset_by_peer() { return {Reason::peer_reset, ECONNRESET, "the peer reset the connection"}; }

class Socket final : public ConnectionEnd {
 public:
  Socket(Machine& here, Process& owner, Duration silence)
      : ConnectionEnd(here, owner), silence_(silence) {}

  void start_connect();
  void keep_alive();
  Result<std::size_t, Fault> read(std::span<const iovec> into);
  Result<std::size_t, Fault> write(std::span<const iovec> from);
  void close(fabric::CloseMode mode);
  void fail(Fault fault) override;
  bool is_on_device() const override { return false; }

  /// Has the owner's loop look at the socket again.
  void poke();

  fabric::StreamObserver* observer = nullptr;
  bool wants_to_read = false;
  bool wants_to_write = false;
  std::uint64_t bytes_taken = 0;

 private:
  std::shared_ptr<Socket> self() { return std::static_pointer_cast<Socket>(shared_from_this()); }
  void answer_connect();
  void send(Function<void(Socket&)> on_arrival);
  void notify();
  std::size_t room() const { return machine.cluster.socket_buffer - unread_; }
  bool is_writable() const { return open_ && room() >= machine.cluster.least_room; }

  Duration silence_;
  std::weak_ptr<Socket> other_;
  std::vector<std::byte> input_;
  std::size_t unread_ = 0;  ///< Written here, and not yet read there.
  std::optional<Fault> fault_;
  int silent_checks_ = 0;
  bool open_ = false;
  bool just_opened_ = false;
  bool at_end_ = false;
  bool closed_ = false;
  bool poked_ = false;
};

class SimStream final : public fabric::Stream {
 public:
  explicit SimStream(std::shared_ptr<Socket> socket)
      : alive_(socket->machine.cluster), socket_(std::move(socket)) {
    socket_->machine.adopt(socket_);
  }
  ~SimStream() override { SimStream::close(fabric::CloseMode::abort); }

  void observe(fabric::StreamObserver& observer) override {
    socket_->observer = &observer;
    socket_->poke();
  }
  void want(bool readable, bool writable) override {
    socket_->wants_to_read = readable;
    socket_->wants_to_write = writable;
    socket_->poke();
  }
  Result<std::size_t, Fault> read(std::span<const iovec> into) override {
    return socket_->read(into);
  }
  Result<std::size_t, Fault> write(std::span<const iovec> from) override {
    return socket_->write(from);
  }
  void close(fabric::CloseMode mode) override {
    if (!is_detached_) {
      socket_->close(mode);
    }
  }
  std::unique_ptr<fabric::DetachedConnection> detach() override {
    is_detached_ = true;
    socket_->observer = nullptr;
    return InTransit<fabric::Stream>::of(std::make_unique<SimStream>(socket_), *socket_);
  }
  std::uint64_t bytes_taken() const override { return socket_->bytes_taken; }
  Address local() const override { return socket_->local; }
  Address peer() const override { return socket_->peer; }

 private:
  LeakCounter alive_;
  std::shared_ptr<Socket> socket_;
  bool is_detached_ = false;
};

void Socket::start_connect() {
  transmit([caller = self()] { caller->answer_connect(); });
}

void Socket::answer_connect() {
  const auto port = far_machine->stream_ports.find(peer.port());
  if (port == far_machine->stream_ports.end()) {
    fail({Reason::refused, ECONNREFUSED, "nothing listens there"});
  } else if (!closed_) {
    const auto accepted = std::make_shared<Socket>(*far_machine, port->second->process,
                                                   port->second->options.silence_timeout);
    accepted->far_machine = &machine;
    accepted->local = peer;
    accepted->peer = local;
    accepted->other_ = self();
    accepted->open_ = true;
    other_ = accepted;
    accepted->keep_alive();
    accepted->send([](Socket& caller) {
      caller.open_ = caller.just_opened_ = true;
      caller.keep_alive();
      caller.poke();
    });
    hand_over<fabric::Stream>(port->second, std::make_unique<SimStream>(accepted));
  }
}

void Socket::send(Function<void(Socket&)> on_arrival) {
  transmit([sender = self(), arrive = std::move(on_arrival)] {
    if (const auto other = sender->other_.lock(); other && !other->closed_ && !other->forgotten) {
      arrive(*other);
    } else {
      sender->fail(reset_by_peer());
    }
  });
}

/// Stands for keepalive and for the watch on retransmissions.
void Socket::keep_alive() {
  constexpr int kChecks = 4;
  machine.cluster.world.after(silence_ / (kChecks + 1), [socket = self()] {
    if (socket->closed_ || socket->fault_) {
      return;
    }
    if (socket->path_is_whole() && !socket->forgotten) {
      socket->silent_checks_ = 0;
      socket->send([](Socket& /*other*/) {});
    } else if (++socket->silent_checks_ == kChecks) {
      socket->fail({Reason::timeout, ETIMEDOUT, "no answer"});
    }
    socket->keep_alive();
  });
}

Result<std::size_t, Fault> Socket::read(std::span<const iovec> into) {
  if (input_.empty() && at_end_) {
    return Fault{Reason::peer_closed, ECONNABORTED, "the peer closed the connection"};
  }
  Random& random = machine.cluster.world.random();
  const std::size_t limit = random.chance(80) ? input_.size() : random.between(0, input_.size());
  std::size_t done = 0;
  for (const iovec& part : into) {
    const std::size_t size = std::min(part.iov_len, limit - done);
    std::copy_n(input_.data() + done, size, static_cast<std::byte*>(part.iov_base));
    done += size;
  }
  input_.erase(input_.begin(), input_.begin() + static_cast<std::ptrdiff_t>(done));
  if (const auto other = other_.lock()) {
    other->unread_ -= done;
    other->bytes_taken += done;
    other->poke();
  }
  return done;
}

Result<std::size_t, Fault> Socket::write(std::span<const iovec> from) {
  Random& random = machine.cluster.world.random();
  const std::size_t limit = random.chance(80) ? room() : random.between(0, room());
  std::vector<std::byte> bytes;
  for (const iovec& part : from) {
    const auto* data = static_cast<const std::byte*>(part.iov_base);
    bytes.insert(bytes.end(), data, data + std::min(part.iov_len, limit - bytes.size()));
  }
  const std::size_t size = bytes.size();
  unread_ += size;
  send([data = std::move(bytes)](Socket& other) {
    other.input_.insert(other.input_.end(), data.begin(), data.end());
    other.poke();
  });
  return size;
}

void Socket::close(fabric::CloseMode mode) {
  observer = nullptr;
  if (std::exchange(closed_, true)) {
    return;
  }
  const bool is_orderly = mode == fabric::CloseMode::orderly && open_ && !fault_;
  if (!is_orderly) {
    give_up();
  }
  send([is_orderly](Socket& other) {
    other.at_end_ = is_orderly;
    is_orderly ? other.poke() : other.fail(reset_by_peer());
  });
}

void Socket::fail(Fault fault) {
  if (!fault_) {
    fault_ = std::move(fault);
    give_up();
    poke();
  }
}

void Socket::poke() {
  const bool is_ready = fault_ || just_opened_ || (wants_to_write && is_writable()) ||
                        (wants_to_read && (at_end_ || !input_.empty()));
  if (observer != nullptr && is_ready && !std::exchange(poked_, true)) {
    process->post([socket = self()] { socket->notify(); });
  }
}

void Socket::notify() {
  if (observer != nullptr && fault_) {
    std::exchange(observer, nullptr)->on_failed(*fault_);
  }
  if (observer != nullptr && std::exchange(just_opened_, false)) {
    observer->on_connected();
  }
  if (observer != nullptr && wants_to_read && (at_end_ || !input_.empty())) {
    observer->on_readable();
  }
  if (observer != nullptr && wants_to_write && is_writable()) {
    observer->on_writable();
  }
  poked_ = false;
  poke();
}

class SimNetwork final : public fabric::Network {
 public:
  SimNetwork(Machine& machine, Process& process) : machine_(machine), process_(process) {}

  Result<std::unique_ptr<fabric::Stream>, Fault> connect(
      const Address& peer, const fabric::PathOptions& options) override {
    if (machine_.unplugged && machine_.cluster.world.random().chance(30)) {
      return Fault{Reason::no_route, EHOSTUNREACH, "no route to it"};
    }
    const auto socket = std::make_shared<Socket>(machine_, process_, options.silence_timeout);
    socket->far_machine = machine_.cluster.find(peer);
    socket->local = machine_.source_for(peer);
    socket->peer = peer;
    socket->start_connect();
    return std::unique_ptr<fabric::Stream>(std::make_unique<SimStream>(socket));
  }

  Result<std::unique_ptr<fabric::Listener>, Fault> listen(
      const Address& local, const fabric::PathOptions& options,
      fabric::ListenerEvents<fabric::Stream> events) override {
    return PortListener<fabric::Stream>::open(machine_, machine_.stream_ports, local.port(),
                                              {process_, options, std::move(events)});
  }

  Result<std::unique_ptr<fabric::Stream>, Fault> adopt(
      fabric::DetachedConnection& connection) override {
    return InTransit<fabric::Stream>::arrive(connection, process_);
  }

 private:
  Machine& machine_;
  Process& process_;
};

}  // namespace

std::unique_ptr<fabric::Network> make_network(Machine& machine, Process& process) {
  return std::make_unique<SimNetwork>(machine, process);
}

}  // namespace rpcrdma::sim
