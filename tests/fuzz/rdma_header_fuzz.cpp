// An RPC-over-RDMA channel, at either end, against a peer that sends any header, while the
// channel's owner makes calls of its own and answers with results of any size.

#include <array>
#include <map>

#include "fuzz/rig/fuzz.hpp"
#include "fuzz/rig/scripted_device.hpp"
#include "lib/transport/channel_factories.hpp"
#include "lib/transport/envelope.hpp"
#include "lib/transport/rdma/protocol/header.hpp"
#include "lib/transport/rdma/protocol/private_data.hpp"
#include "rpcrdma/call.hpp"
#include "world/wire.hpp"
#include "world/world.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace transport;
using fabric::Opcode;
using fabric::RdmaSegment;
using Status = DecodedMessage::Status;

enum class Step : std::uint8_t { arrive, answer, call, wait, kCount };

/// Added to a step, so that the device lags behind.
constexpr std::uint8_t kHoldCompletions = 0x80;
constexpr std::size_t kMaxSteps = 64;

Buffer rpc_message(Xid xid, Direction direction, std::size_t extra) {
  Seed seed;
  seed.u32(xid).u32(std::uint32_t(direction)).bytes(bytes_of(std::string(extra / 4 * 4, 'm')));
  return Buffer::copy_of(seed.contents());
}

Message take_message(Input& step, Xid xid, Direction direction, const Buffer& room = {}) {
  Message message{.stream = rpc_message(xid, direction, step.u16())};
  for (int count = step.u8() % 3; count > 0; --count) {
    const std::size_t size = step.u16();
    const bool in_place = size <= room.size() && message.bulk.empty() && step.flag();
    message.bulk.push_back(
        {message.stream.size(), in_place ? room.slice(0, size) : Buffer::allocate(size)});
  }
  return message;
}

void check_round_trip(Bytes bytes, const DecodedMessage& decoded) {
  if (decoded.status == Status::valid && decoded.header.proc != RdmaProc::RDMA_ERROR) {
    const Buffer again =
        sim::rdma_message(decoded.header, {.stream = Buffer::copy_of(decoded.body)});
    require(text_of(again.bytes()) == text_of(bytes) &&
                decoded.header.size() + decoded.body.size() == bytes.size(),
            "a header survives a round trip");
  }
}

bool lies_within(const RdmaSegment& part, const Chunk& offered) {
  return std::ranges::any_of(offered, [&](const RdmaSegment& whole) {
    return part.rkey == whole.rkey && part.length <= whole.length &&
           part.offset - whole.offset <= whole.length - part.length;
  });
}

/// Both the channel's owner and its peer, who check each other's view of it.
class Conversation final : private ChannelObserver, private CallOwner {
 public:
  explicit Conversation(Input& input) {
    const bool listens = input.flag();
    const Settings settings{
        .memory_registration = input.pick(std::array{
            MemoryRegistration::windows, MemoryRegistration::pool, MemoryRegistration::per_call}),
        .memory_budget = input.flag() ? std::size_t{256} << 10 : std::size_t{16} << 20,
        .tuning = {.rdma_credits = 4,
                   .reverse_credits = 2,
                   .initial_credits = 2,
                   .send_queue_depth = input.flag() ? 4U : 64U,
                   .slab_size = std::size_t{128} << 10}};
    const std::uint32_t read_depth = input.u8() % 4;
    const Bytes offer = input.piece();
    device_.peer_offer = {{offer.begin(), offer.end()}, read_depth, read_depth};
    device_.on_transfer = [this](auto& wr, auto memory) { on_transfer(wr, memory); };
    peer_memory_ = input.piece();

    factory_ = make_rdma_channel_factory(world_.spawn(), device_, settings);
    if (listens) {
      (void)factory_->listen({},
                             {.on_connection = [this](auto made) { channel_ = std::move(made); }});
    } else {
      channel_ = *factory_->connect({});
      device_.observer->on_routed();
    }
    channel_->observe(*this);
    world_.run_for({});
    require(is_open(), "the channel can be set up");
    device_.observer->on_established();
  }

  bool is_open() const { return device_.observer != nullptr; }

  void take_step(Input step) {
    const std::uint8_t code = step.u8();
    const auto kind = Step(code % std::uint8_t(Step::kCount));
    if (kind == Step::arrive) {
      arrive(step.rest());
    } else if (kind == Step::answer && !incoming_.empty()) {
      answer(step);
    } else if (kind == Step::call && channel_->can_call()) {
      call(step);
    }
    world_.run_for(std::chrono::seconds(kind == Step::wait ? step.u8() : 0));
    if ((code & kHoldCompletions) == 0) {
      settle();
    }
  }

  /// Whatever came before, all ends once both sides have answered what they were asked.
  void finish() {
    for (settle(); is_open() && !(incoming_.empty() && sent_.empty()); settle()) {
      Input nothing({});
      if (!incoming_.empty()) {
        answer(nothing);
      } else {
        arrive(
            sim::rdma_message({.xid = sent_.begin()->first, .proc = RdmaProc::RDMA_ERROR}).bytes());
      }
    }
    require(!is_open() || (outgoing_.empty() && channel_->status().in_flight == 0 &&
                           factory_->memory().in_use == 0),
            "every call has ended, and given its memory back");
  }

 private:
  void settle() {
    do {
      world_.run_for({});
    } while (device_.complete());
  }

  void arrive(Bytes bytes) {
    bytes = Input(bytes).bytes(Tuning().inline_size);
    const DecodedMessage decoded = decode_message(bytes);
    check_round_trip(bytes, decoded);
    const TransportHeader& header = decoded.header;
    for (const ReadSegment& read : header.read_list) {
      readable_.push_back(read.source);
    }
    for (const Chunk& chunk : header.write_list) {
      writable_.insert(writable_.end(), chunk.begin(), chunk.end());
    }
    if (header.reply_chunk) {
      writable_.insert(writable_.end(), header.reply_chunk->begin(), header.reply_chunk->end());
    }
    // Chance would never find the rkey of a call's Reply chunk.
    std::uint32_t key = 0;
    if (const auto call = sent_.find(header.xid); call != sent_.end() && call->second.reply_chunk) {
      const RdmaSegment& chunk = call->second.reply_chunk->front();
      const std::span<std::byte> room =
          device_.reach(chunk, ScriptedDevice::AccessKind::remote_write);
      std::ranges::copy(Input(decoded.body).bytes(room.size()), room.begin());
      key = header.proc == RdmaProc::RDMA_NOMSG && !decoded.body.empty() ? chunk.rkey : 0;
    }
    device_.send(bytes, key);
  }

  void answer(Input& step) {
    const auto chosen = incoming_.begin() + step.u8() % std::ssize(incoming_);
    const IncomingCall call = std::move(*chosen);
    incoming_.erase(chosen);
    const Xid xid = XdrReader(call.message.stream.bytes()).get_u32();
    channel_->send_reply(call.request_id,
                         {.body = take_message(step, xid, Direction::reply, call.bulk_room)});
  }

  void call(Input& step) {
    OutgoingCall& call = outgoing_[++last_xid_];
    call.owner = this;
    call.xid = last_xid_;
    call.max_reply_size = step.u16();
    call.max_bulk_size = step.u16();
    call.no_data_chunks = step.flag();
    call.message.body = take_message(step, call.xid, Direction::call);
    channel_->send_call(call);
  }

  void on_transfer(const fabric::WorkRequest& wr, std::span<std::byte> memory) {
    if (wr.opcode == Opcode::rdma_write) {
      require(lies_within(wr.remote, writable_), "a Write stays within a chunk of the peer's");
    } else if (wr.opcode == Opcode::rdma_read) {
      require(lies_within(wr.remote, readable_), "a Read stays within a chunk of the peer's");
      Input source(peer_memory_);
      source.bytes(wr.remote.offset);
      std::ranges::copy(source.bytes(memory.size()), memory.begin());
    } else {
      on_sent(memory);
    }
  }

  void on_sent(Bytes bytes) {
    require(bytes.size() <= decode_private_data(device_.peer_offer.private_data).receive_size,
            "a Send fits the peer's receive");
    const DecodedMessage sent = decode_message(bytes);
    require(sent.header.credits > 0, "no message takes all credits away");
    require(sent.status == Status::valid || sent.header.proc == RdmaProc::RDMA_ERROR,
            "what we send is sound");
    const std::optional<Envelope> envelope = read_envelope(sent.body);
    const bool is_call =
        !sent.header.read_list.empty() || (envelope && envelope->direction == Direction::call);
    if (is_call && outgoing_.contains(sent.header.xid)) {
      sent_[sent.header.xid] = sent.header;
    }
  }

  void on_open() override {}
  void on_undeliverable(Xid, const std::string& cause) override { require_printable(cause); }
  void on_closed(Fault fault) override { require_printable(fault.detail); }

  void on_call(IncomingCall&& call) override {
    std::size_t earliest = 0;
    for (const BulkItem& item : call.message.bulk) {
      require(item.position >= std::exchange(earliest, item.position.value_or(0)) &&
                  earliest <= call.message.stream.size(),
              "bulk items lie in order within the stream");
    }
    require(call.message.size() <= kMaxMessageSize + Tuning().inline_size, "a call has a limit");
    incoming_.push_back(std::move(call));
  }

  void on_reply(OutgoingCall& call, const Error* error) override {
    const Xid xid = call.xid;
    const auto ended = outgoing_.extract(xid);
    require(!ended.empty(), "a call ends once");
    const std::size_t room = xdr_padded(call.max_reply_size) + xdr_padded(call.max_bulk_size);
    require(error != nullptr || call.reply.size() <= room + Tuning().inline_size,
            "a reply is no larger than its room");
    require(error != nullptr || XdrReader(call.reply.stream.bytes()).get_u32() == xid,
            "a reply is that of its call");
    sent_.erase(xid);
  }

  sim::World world_{0};
  ScriptedDevice device_;
  std::unique_ptr<ChannelFactory> factory_;
  std::unique_ptr<Channel> channel_;
  Bytes peer_memory_;  ///< What a Read of any key finds.
  Chunk readable_;
  Chunk writable_;
  std::vector<IncomingCall> incoming_;
  std::map<Xid, OutgoingCall> outgoing_;
  std::map<Xid, TransportHeader> sent_;  ///< Those of them that the peer has seen.
  Xid last_xid_ = 0;
};

Seed begin_seed(bool listens, std::uint8_t method) {
  Seed seed;
  seed.flag(listens).u8(method).flag(method == 1).flag(method == 2).u8(2);
  return seed.piece(encode_private_data({4096, 4096, true}))
      .piece(rpc_message(7, Direction::call, 32).bytes());
}

void add_arrival(Seed& seed, const TransportHeader& header, Direction direction) {
  const Message body{.stream = rpc_message(header.xid, direction, 16)};
  seed.u8(std::uint8_t(Step::arrive)).piece(sim::rdma_message(header, body).bytes());
}

void add_answer(Seed& seed, std::uint16_t stream_size, std::uint16_t bulk_size) {
  seed.u8(std::uint8_t(Step::answer))
      .u8(0)
      .u16(stream_size)
      .u8(1)
      .u16(bulk_size)
      .flag(true)
      .text("");
}

void add_call(Seed& seed, std::uint16_t size) {
  seed.u8(std::uint8_t(Step::call)).u16(size).u16(size).flag(false).u16(8).u8(1).u16(size).text("");
}

}  // namespace

std::vector<Seed> make_seeds() {
  const Chunk two{{1, 3000, 0}, {2, 9000, 1 << 20}};
  constexpr RdmaProc kLong = RdmaProc::RDMA_NOMSG;
  std::vector<Seed> seeds;
  for (std::uint8_t method = 0; method < 3; ++method) {
    Seed server = begin_seed(true, method);
    add_arrival(server, {.xid = 5, .read_list = {{12, two[0]}, {12, two[1]}}}, Direction::call);
    add_arrival(server, {.xid = 6, .write_list = {two, {}}}, Direction::call);
    add_answer(server, 0, 3);
    add_answer(server, 8, 5000);
    add_arrival(server, {7, 1, 1, kLong, {{0, {3, 40, 0}}}, {}, two}, Direction::call);
    add_answer(server, 6000, 0);
    add_call(server, 100);
    add_arrival(server, {.xid = 1, .credits = 2}, Direction::reply);
    seeds.push_back(server);

    Seed client = begin_seed(false, method);
    add_call(client, 9000);
    add_arrival(client, {1, 1, 4, kLong, {}, {{two[0]}}, Chunk{{0, 24, 0}}}, Direction::reply);
    add_call(client, 100);
    add_call(client, 5000);
    add_arrival(client, {.xid = 2, .credits = 4}, Direction::reply);
    add_arrival(client, {.xid = 9}, Direction::call);
    add_answer(client, 8, 8);
    seeds.push_back(client);
  }
  return seeds;
}

void run(Input input) {
  Conversation conversation(input);
  for (std::size_t steps = 0; steps < kMaxSteps && !input.empty() && conversation.is_open();
       ++steps) {
    conversation.take_step(Input(input.piece()));
  }
  conversation.finish();
}

}  // namespace rpcrdma::fuzz
