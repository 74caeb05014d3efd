// RPC on a byte stream. TCP has no credits, so each end limits itself: a caller to its slots, and
// an answerer by not reading while that many calls are unanswered.

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <deque>
#include <unordered_set>

#include "rpcrdma/call.hpp"
#include "support/wording.hpp"
#include "transport/carriers.hpp"
#include "transport/envelope.hpp"
#include "transport/tcp/record_reader.hpp"
#include "transport/tcp/record_writer.hpp"

namespace rpcrdma::transport {
namespace {

/// Small records arrive many to a read through a buffer of this size; large ones mostly bypass it.
constexpr std::size_t kStagingSize = 32 * 1024;

std::string over_the_limit(const char* what) {
  return fmt::format("{} is over the limit of {}", what, spell_bytes(kMaxMessageSize));
}

class TcpChannel final : public Channel, private fabric::StreamObserver {
 public:
  TcpChannel(Scheduler& scheduler, std::unique_ptr<fabric::Stream> stream, Role role,
             const Tuning& tuning)
      : role_(role),
        tuning_(tuning),
        next_turn_(scheduler),
        stall_(scheduler),
        stream_(std::move(stream)) {
    stream_->observe(*this);
    if (role_ == Role::server) {
      next_turn_.start({}, [this] { on_connected(); });
    }
  }

  void observe(ChannelObserver& observer) override { observer_ = &observer; }

  bool can_call() const override {
    const std::uint32_t limit = role_ == Role::client ? tuning_.tcp_slots : tuning_.reverse_slots;
    return state_ == State::open && awaited_.size() < limit;
  }

  void send_call(OutgoingCall call) override {
    awaited_.insert(call.xid);
    send(std::move(call.message), Direction::call);
  }

  void send_reply(Ticket /*ticket*/, Message reply) override {
    --unanswered_;
    send(std::move(reply), Direction::reply);
  }

  bool replying() const override { return writer_.replies() > 0; }

  void close(fabric::CloseMode mode) override {
    state_ = State::closed;
    next_turn_.cancel();
    stall_.cancel();
    stream_->close(mode);
  }

  ConnectionStatus status() const override {
    return {.peer = stream_->peer(),
            .local = stream_->local(),
            .slots = tuning_.tcp_slots,
            .in_flight = awaited_.size() + being_served() + backlog_.size(),
            .waits = {{"socket", writer_.size(), socket_waits_}}};
  }

  std::uint32_t slots() const override { return tuning_.tcp_slots; }
  std::uint32_t max_slots() const override { return tuning_.tcp_slots; }

 private:
  enum class State : std::uint8_t { opening, open, closed };

  void on_connected() override {
    state_ = State::open;
    stream_->want(true, false);
    observer_->on_open();
  }

  void on_readable() override {
    std::array<std::byte, kStagingSize> staging;
    const std::span<std::byte> room = reader_.room();
    const std::array<iovec, 2> into{{{room.data(), room.size()}, {staging.data(), staging.size()}}};
    const Result<std::size_t, Fault> size =
        stream_->read(std::span(into).last(room.empty() ? 1 : 2));
    if (!size) {
      on_failed(size.error());
      return;
    }
    const std::size_t in_place = std::min(*size, room.size());
    std::vector<Record> records;
    reader_.consume(in_place, std::span(staging).first(*size - in_place), records);
    for (auto record = records.begin(); record != records.end() && state_ == State::open;
         ++record) {
      accept_record(std::move(*record));
    }
    serve_backlog();
  }

  void on_writable() override { flush(); }

  void on_failed(Fault fault) override {
    if (state_ != State::closed) {
      close(fabric::CloseMode::abort);
      observer_->on_closed(std::move(fault));
    }
  }

  void accept_record(Record record) {
    const std::optional<Envelope> envelope = read_envelope(record.bytes.bytes());
    if (!envelope) {
      on_failed({Reason::protocol_error, EPROTO, "the peer does not speak RPC over TCP"});
    } else if (envelope->direction == Direction::call) {
      // The head of an oversized call is answered like any call that is cut short: GARBAGE_ARGS.
      backlog_.push_back(std::move(record.bytes));
      if (record.is_oversized) {
        observer_->on_undeliverable(envelope->xid, over_the_limit("the call"));
      }
    } else if (awaited_.erase(envelope->xid) > 0) {
      observer_->on_reply(
          envelope->xid,
          record.is_oversized
              ? Error{ErrorCode::undeliverable, EMSGSIZE, over_the_limit("the reply")}
              : Result<Message>(Message{.stream = std::move(record.bytes)}));
    }
  }

  std::size_t being_served() const { return unanswered_ + writer_.replies(); }

  void serve_backlog() {
    while (state_ == State::open && !backlog_.empty() && being_served() < tuning_.tcp_slots) {
      IncomingCall call{.message = {.stream = std::move(backlog_.front())}};
      backlog_.pop_front();
      ++unanswered_;
      observer_->on_call(std::move(call));
    }
    if (state_ == State::open) {
      stream_->want(backlog_.empty(), socket_full_);
    }
  }

  /// Whatever is sent during one turn of the loop leaves in one write.
  void send(Message message, Direction direction) {
    if (state_ != State::open) {
      return;
    }
    writer_.add(std::move(message), direction);
    if (!socket_full_ && !next_turn_.armed()) {
      next_turn_.start({}, [this] { flush(); });
    }
  }

  void flush() {
    const Result<std::size_t, Fault> written = writer_.flush(*stream_);
    if (!written) {
      on_failed(written.error());
      return;
    }
    const bool was_full = std::exchange(socket_full_, !writer_.empty());
    socket_waits_ += socket_full_ && !was_full ? 1 : 0;
    if (!socket_full_) {
      stall_.cancel();
    } else if (role_ == Role::server && (*written > 0 || !stall_.armed())) {
      stall_.start(tuning_.stall_timeout, [this] {
        on_failed({Reason::stalled, ETIMEDOUT,
                   "the client took no data for " + spell_duration(tuning_.stall_timeout)});
      });
    }
    serve_backlog();
  }

  Role role_;
  const Tuning& tuning_;
  ChannelObserver* observer_ = nullptr;
  State state_ = State::opening;

  RecordReader reader_{kMaxMessageSize};
  std::deque<Buffer> backlog_;  ///< Calls over the limit: at most one read's worth.
  std::size_t unanswered_ = 0;
  std::unordered_set<Xid> awaited_;

  RecordWriter writer_;
  bool socket_full_ = false;
  std::uint64_t socket_waits_ = 0;

  Timer next_turn_;
  Timer stall_;
  std::unique_ptr<fabric::Stream> stream_;
};

class TcpCarrier final : public Carrier {
 public:
  TcpCarrier(Scheduler& scheduler, fabric::Network& network, Settings settings)
      : scheduler_(scheduler), network_(network), settings_(std::move(settings)) {}

  Result<std::unique_ptr<Channel>, Fault> connect(const Address& peer) override {
    auto stream = network_.connect(peer, settings_.path);
    if (!stream) {
      return stream.error();
    }
    return wrap(std::move(*stream), Role::client);
  }

  Result<std::unique_ptr<fabric::Listener>, Fault> listen(
      const Address& local, fabric::ListenerEvents<Channel> events) override {
    auto accept = [this, hand_over = std::move(events.on_connection)](
                      std::unique_ptr<fabric::Stream> stream) {
      hand_over(wrap(std::move(stream), Role::server));
    };
    return network_.listen(local, settings_.path, {std::move(accept), std::move(events.on_lost)});
  }

  MemoryStatus memory() override { return {}; }

 private:
  std::unique_ptr<Channel> wrap(std::unique_ptr<fabric::Stream> stream, Role role) {
    return std::make_unique<TcpChannel>(scheduler_, std::move(stream), role, settings_.tuning);
  }

  Scheduler& scheduler_;
  fabric::Network& network_;
  Settings settings_;
};

}  // namespace

std::unique_ptr<Carrier> make_tcp_carrier(Scheduler& scheduler, fabric::Network& network,
                                          Settings settings) {
  return std::make_unique<TcpCarrier>(scheduler, network, std::move(settings));
}

}  // namespace rpcrdma::transport
