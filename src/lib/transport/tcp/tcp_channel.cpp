// src/lib/transport/tcp is RPC on a byte stream, with record marking (RFC 5531 §11). It runs on the
// loop's thread, and calls the fabric's Stream.
//
// TCP has no credits, so each end limits itself. A caller keeps to Tuning::tcp_slots calls in
// flight. A server stops reading while that many calls are unanswered, or its memory quota is
// spent.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "lib/base/turn.hpp"
#include "lib/fabric/arrival_batch.hpp"
#include "lib/transport/channel_factories.hpp"
#include "lib/transport/envelope.hpp"
#include "lib/transport/tcp/call_account.hpp"
#include "lib/transport/tcp/record_reader.hpp"
#include "lib/transport/tcp/record_writer.hpp"
#include "rpcrdma/call.hpp"
#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

/// Small records arrive many to a read through a buffer of this size; large ones mostly bypass it.
constexpr std::size_t kStagingSize = 32 * 1024;

std::string over_the_limit(const char* what) {
  return fmt::format("{} is over the limit of {}", what, format_bytes(kMaxMessageSize));
}

class TcpChannel final : public Channel, private fabric::StreamObserver {
 public:
  /// Only a server's channels have a quota.
  TcpChannel(Scheduler& scheduler, std::unique_ptr<fabric::Stream> stream, Role role,
             const Tuning& tuning, QuotaTable& quotas)
      : role_(role),
        tuning_(tuning),
        next_turn_(scheduler),
        flush_(scheduler, [this] { flush(); }),
        output_stall_(scheduler),
        input_stall_(scheduler),
        stream_(std::move(stream)) {
    stream_->observe(*this);
    if (role_ == Role::server) {
      account_.emplace(quotas, stream_->peer(),
                       QuotaTable::Quota::Events{
                           .on_turn = [this] { serve_backlog(); },
                           .on_review = [this] { return review(); },
                           .on_evicted = [this](Fault fault) { on_failed(std::move(fault)); }});
      next_turn_.start({}, [this] { on_connected(); });
    }
  }

  void observe(ChannelObserver& observer) override { observer_ = &observer; }

  bool can_call() const override {
    const std::uint32_t limit = role_ == Role::client ? tuning_.tcp_slots : tuning_.reverse_credits;
    return state_ == State::open && awaited_.size() < limit;
  }

  void send_call(OutgoingCall& call) override {
    awaited_.push_back(call);
    send(std::move(call.message), Direction::call);
  }

  void send_reply(RequestId request_id, RpcMessage&& reply) override {
    --unanswered_;
    send(std::move(reply), Direction::reply);
    if (account_) {
      account_->end(request_id);
    }
  }

  bool replying() const override { return writer_.replies() > 0; }

  void close(fabric::CloseMode mode) override {
    state_ = State::closed;
    next_turn_.cancel();
    flush_.cancel();
    output_stall_.cancel();
    input_stall_.cancel();
    if (account_) {
      account_->stop();
    }
    stream_->close(mode);
  }

  ConnectionStatus status() const override {
    ConnectionStatus status{.peer = stream_->peer(),
                            .local = stream_->local(),
                            .slots = tuning_.tcp_slots,
                            .in_flight = awaited_.size() + being_served() + backlog_.size(),
                            .waits = {{"socket", writer_.size(), socket_waits_}}};
    if (account_) {
      const std::size_t waiting = lacks_memory_ ? std::max<std::size_t>(backlog_.size(), 1) : 0;
      status.waits.push_back({"buffer", waiting, memory_waits_});
    }
    return status;
  }

  std::uint32_t credits() const override { return tuning_.tcp_slots; }
  std::uint32_t max_credits() const override { return tuning_.tcp_slots; }

 private:
  enum class State : std::uint8_t { opening, open, closed };

  void on_connected() override {
    state_ = State::open;
    stream_->want(true, false);
    observer_->on_open();
  }

  void on_readable() override {
    std::array<std::byte, kStagingSize> staging;
    const std::span<std::byte> room = is_receiving_bulk() ? reader_.room() : std::span<std::byte>();
    const std::array<iovec, 2> into{{{room.data(), room.size()}, {staging.data(), staging.size()}}};
    const Result<std::size_t, Fault> size =
        stream_->read(std::span(into).last(room.empty() ? 1 : 2));
    if (!size) {
      on_failed(size.error());
      return;
    }
    if (*size > 0) {
      input_stall_.cancel();
      bytes_read_ += *size;
    }
    const fabric::ArrivalBatch batch;
    const std::size_t in_place = std::min(*size, room.size());
    Records records;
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

  void accept_record(Record&& record) {
    const std::optional<Envelope> envelope = read_envelope(record.bytes.bytes());
    if (!envelope) {
      on_failed({Reason::protocol_error, EPROTO, "the peer does not speak RPC over TCP"});
    } else if (envelope->direction == Direction::call) {
      // The head of an oversized call is answered like any call that is cut short: GARBAGE_ARGS.
      backlog_.push_back(std::move(record.bytes));
      if (record.is_oversized) {
        observer_->on_undeliverable(envelope->xid, over_the_limit("the call"));
      }
    } else {
      accept_reply(envelope->xid, std::move(record));
    }
  }

  void accept_reply(Xid xid, Record&& record) {
    if (account_ && backlog_.empty()) {
      account_->withdraw();
    }
    const auto found = std::find_if(awaited_.begin(), awaited_.end(),
                                    [xid](const OutgoingCall& call) { return call.xid == xid; });
    if (found == awaited_.end()) {
      return;
    }
    OutgoingCall& call = *found;
    awaited_.erase(found);
    if (record.is_oversized) {
      const Error error{ErrorCode::undeliverable, EMSGSIZE, over_the_limit("the reply")};
      call.owner->on_reply(call, &error);
    } else {
      call.reply.stream = std::move(record.bytes);
      call.owner->on_reply(call, nullptr);
    }
  }

  /// A record mark costs its sender four bytes, so it claims no memory until data has followed.
  bool is_receiving_bulk() const {
    return reader_.unfinished_size() > kStagingSize && reader_.received_size() >= kStagingSize / 2;
  }

  std::size_t being_served() const { return unanswered_ + writer_.replies(); }

  bool admits(std::size_t size) {
    const bool lacked = std::exchange(lacks_memory_, account_ && !account_->admits(size));
    memory_waits_ += lacks_memory_ && !lacked ? 1 : 0;
    return !lacks_memory_;
  }

  void serve_backlog() {
    while (state_ == State::open && !backlog_.empty() && being_served() < tuning_.tcp_slots &&
           admits(backlog_.front().size())) {
      IncomingCall call{
          next_request_id_++, {.stream = std::move(backlog_.front())}, {}, tuning_.tcp_slots};
      backlog_.pop_front();
      ++unanswered_;
      if (account_) {
        account_->begin(call.request_id, call.message.size());
      }
      observer_->on_call(std::move(call));
    }
    if (state_ != State::open) {
      return;
    }
    const std::size_t unfinished = reader_.unfinished_size();
    const bool reads = backlog_.empty() && (!is_receiving_bulk() || admits(unfinished));
    stream_->want(reads, socket_full_);
    watch_input(reads && unfinished > 0);
  }

  /// Code that sees progress cancels the stall timer before it calls this, or watch_output().
  void watch_input(bool awaits_peer) {
    if (!awaits_peer) {
      input_stall_.cancel();
    } else if (role_ == Role::server && !input_stall_.armed()) {
      input_stall_.start(tuning_.stall_timeout, [this] { stall("sent no more of its call"); });
    }
  }

  void watch_output() {
    if (!socket_full_) {
      output_stall_.cancel();
    } else if (role_ == Role::server && !output_stall_.armed()) {
      output_stall_.start(tuning_.stall_timeout, [this, taken = stream_->bytes_taken()] {
        // A full socket may drain for a long time before it takes another write.
        if (stream_->bytes_taken() > taken) {
          watch_output();
        } else {
          stall("took no data");
        }
      });
    }
  }

  void stall(std::string_view lapse) {
    on_failed({Reason::stalled, ETIMEDOUT,
               fmt::format("the client {} for {}", lapse, format_duration(tuning_.stall_timeout))});
  }

  std::optional<QuotaTable::Progress> review() {
    account_->lapse();
    const bool awaits_peer = input_stall_.armed() || output_stall_.armed();
    return awaits_peer ? std::optional(QuotaTable::Progress{bytes_read_ + stream_->bytes_taken()})
                       : std::nullopt;
  }

  void count_replies() {
    if (account_) {
      account_->set_replies(writer_.replies(), writer_.bytes(), socket_full_);
    }
  }

  /// Whatever is sent during one turn of the loop leaves in one write.
  void send(RpcMessage&& message, Direction direction) {
    if (state_ != State::open) {
      return;
    }
    writer_.add(std::move(message), direction);
    count_replies();
    if (!socket_full_) {
      flush_.request();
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
    if (*written > 0) {
      output_stall_.cancel();
    }
    watch_output();
    count_replies();
    serve_backlog();
  }

  Role role_;
  const Tuning& tuning_;
  ChannelObserver* observer_ = nullptr;
  State state_ = State::opening;

  RecordReader reader_{kMaxMessageSize};
  RecycledDeque<Buffer> backlog_;  ///< Calls over the limit: at most one read's worth.
  std::uint64_t bytes_read_ = 0;
  RequestId next_request_id_ = 0;
  std::size_t unanswered_ = 0;

  /// Oldest first, which is how replies mostly come. After a close, only its size is read.
  IntrusiveList<OutgoingCall, OutgoingCall> awaited_;

  RecordWriter writer_;
  bool socket_full_ = false;
  std::uint64_t socket_waits_ = 0;

  std::optional<CallAccount> account_;
  bool lacks_memory_ = false;
  std::uint64_t memory_waits_ = 0;

  Timer next_turn_;
  detail::EndOfTurn flush_;
  Timer output_stall_;
  Timer input_stall_;
  std::unique_ptr<fabric::Stream> stream_;
};

class TcpChannelFactory final : public ChannelFactory {
 public:
  TcpChannelFactory(Scheduler& scheduler, fabric::Network& network, Settings settings)
      : scheduler_(scheduler),
        network_(network),
        settings_(std::move(settings)),
        quotas_(scheduler, {.capacity = [this] {
                  return std::max(settings_.memory_budget, settings_.tuning.least_tcp_budget);
                }}) {}

  Result<std::unique_ptr<Channel>, Fault> connect(const Address& peer) override {
    auto stream = network_.connect(peer, settings_.path);
    if (!stream) {
      return stream.error();
    }
    return wrap(std::move(*stream), Role::client);
  }

  Result<std::unique_ptr<fabric::Listener>, Fault> listen(
      const Address& local, fabric::ListenerEvents<Channel> events) override {
    return network_.listen(local, settings_.path,
                           fabric::wrapping<fabric::Stream>(std::move(events), [this](auto stream) {
                             return wrap(std::move(stream), Role::server);
                           }));
  }

  Result<std::unique_ptr<Channel>, Fault> adopt(fabric::DetachedConnection& connection) override {
    auto stream = network_.adopt(connection);
    if (!stream) {
      return stream.error();
    }
    return wrap(std::move(*stream), Role::server);
  }

  MemoryStatus memory() override { return {}; }
  bool is_full() const override { return false; }

 private:
  std::unique_ptr<Channel> wrap(std::unique_ptr<fabric::Stream> stream, Role role) {
    return std::make_unique<TcpChannel>(scheduler_, std::move(stream), role, settings_.tuning,
                                        quotas_);
  }

  Scheduler& scheduler_;
  fabric::Network& network_;
  Settings settings_;
  QuotaTable quotas_;
};

}  // namespace

std::unique_ptr<ChannelFactory> make_tcp_channel_factory(Scheduler& scheduler,
                                                         fabric::Network& network,
                                                         Settings settings) {
  return std::make_unique<TcpChannelFactory>(scheduler, network, std::move(settings));
}

}  // namespace rpcrdma::transport
