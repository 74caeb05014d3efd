#include "liar/lying_server.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "client/v4/state/callbacks.hpp"
#include "lib/rpc/rpc_message.hpp"
#include "nfs/v4/operations.hpp"
#include "world/wire.hpp"

namespace rpcrdma::liar {
namespace {

constexpr std::size_t kWord = 4;

/// Whether the lie is to be told on this occasion, which it then counts.
bool is_due(Lie& lie) {
  if (lie.spared > 0) {
    --lie.spared;
    return false;
  }
  if (lie.times == 0) {
    return false;
  }
  lie.times -= lie.times == Lie::kForEver ? 0 : 1;
  return true;
}

/// The stream is copied first, since an earlier reply may share it.
void change_word(Message& message, std::size_t offset, std::uint32_t value, bool adds) {
  const std::uint32_t old = XdrReader(message.stream.bytes().subspan(offset)).get_u32();
  const std::uint32_t word = htobe32(value + (adds ? old : 0));
  message.stream = Buffer::copy_of(message.stream.bytes());
  std::memcpy(message.stream.data() + offset, &word, kWord);
}

void distort(const Lie& lie, Message& message) {
  const std::size_t offset = lie.place % (message.stream.size() / kWord) * kWord;
  if (lie.kind == Lie::Kind::status) {
    // What follows passes for absent attributes, or for the lock that is in the way.
    XdrWriter writer;
    for (const std::uint32_t word : {lie.value, 0U, 0U, 0U, 1U, 1U, 0U, 0U, 0U}) {
      writer.put_u32(word);
    }
    message = writer.finish();
  } else if (lie.kind == Lie::Kind::cut) {
    message.stream = message.stream.slice(0, std::max(offset, kWord));
    std::erase_if(message.bulk,
                  [&](const BulkItem& item) { return item.position > message.stream.size(); });
  } else {
    change_word(message, offset, lie.value, lie.kind == Lie::Kind::add);
  }
}

}  // namespace

class LyingServer::Peer final : public transport::ChannelObserver,
                                public transport::CallOwner,
                                public std::enable_shared_from_this<Peer> {
 public:
  Peer(LyingServer& server, std::unique_ptr<transport::Channel> accepted)
      : channel(std::move(accepted)), server_(server) {
    channel->observe(*this);
  }

  void on_open() override {}
  void on_call(transport::IncomingCall&& call) override {
    server_.answer(shared_from_this(), std::move(call));
  }
  void on_reply(transport::OutgoingCall& call, const Error* error) override {
    server_.callback_results.push_back(error == nullptr ? sim::results_of(std::move(call.reply))
                                                        : Result<Message>(*error));
  }
  void on_undeliverable(transport::Xid /*xid*/, const std::string& /*cause*/) override {}
  void on_closed(Fault /*fault*/) override { server_.drop(*this); }

  void send_call(transport::Xid xid, Message whole, std::size_t max_reply_size) {
    transport::OutgoingCall& call = calls_.emplace_back();
    call.owner = this;
    call.xid = xid;
    call.message.body = std::move(whole);
    call.max_reply_size = max_reply_size;
    channel->send_call(call);
  }

  std::unique_ptr<transport::Channel> channel;
  std::set<transport::Xid> forged;  ///< A channel takes each only once.
  bool is_open = true;

 private:
  LyingServer& server_;
  std::list<transport::OutgoingCall> calls_;
};

LyingServer::LyingServer(sim::Host& host, const transport::Tuning& tuning)
    : world_(host.machine.cluster.world),
      environment_(host.environment(tuning)),
      deleter_(host.process) {}

LyingServer::~LyingServer() { hang_up(); }

void LyingServer::listen(Transport kind) {
  factories_.push_back(
      environment_.make_channel_factory(kind, {.memory_budget = std::size_t{16} << 20}));
  const auto accept = [this](std::unique_ptr<transport::Channel> channel) {
    peers_.push_back(std::make_shared<Peer>(*this, std::move(channel)));
  };
  listeners_.push_back(std::move(
      *factories_.back()->listen(*Address::parse("0.0.0.0", default_port(kind)), {accept})));
}

void LyingServer::stop_lying() {
  model.claims = {};
  lies.clear();
}

void LyingServer::hang_up() {
  while (!peers_.empty()) {
    drop(*peers_.front());
  }
}

void LyingServer::drop(Peer& peer) {
  peer.is_open = false;
  peer.channel->close(fabric::CloseMode::abort);
  deleter_.delete_later(peer.shared_from_this());
  peers_.remove(peer.shared_from_this());
}

void LyingServer::call_back(Message arguments) {
  if (!peers_.empty() && peers_.back()->channel->can_call()) {
    const Call call{.program = client::v4::kCallbackProgram,
                    .version = nfs::v4::callback::kVersion,
                    .procedure = nfs::v4::kCompoundProcedure,
                    .arguments = std::move(arguments)};
    ++last_callback_;
    peers_.back()->send_call(last_callback_, sim::call_message(last_callback_, call, ""),
                             call.max_results_size);
  }
}

void LyingServer::answer(const std::shared_ptr<Peer>& peer, transport::IncomingCall incoming) {
  const auto call = sim::decoded_call(std::move(incoming.message));
  if (!call) {
    world_.violation("the client sent a call that does not decode");
    return;
  }
  if (++calls == stops_lying_at_call) {
    stop_lying();
  }
  std::vector<std::uint32_t> topics{Lie::kWholeReply};
  const Editor editor = [&](std::uint32_t topic, Message& results) {
    topics.push_back(topic);
    ++calls_about[topic];
    edit(topic, results);
  };
  std::span<const std::byte> gist = call->arguments.stream.bytes();
  std::optional<Message> results;
  if (call->procedure == 0) {
    results.emplace();
  } else if (call->program == nfs::v4::kProgram && call->version == nfs::v4::kVersion) {
    constexpr std::size_t kUpToEndOfSequence = 48;
    gist = gist.subspan(std::min(gist.size(), kUpToEndOfSequence));
    results = answer_v4(model, call->arguments, editor);
  } else {
    results = answer_v3(model, call->program, call->procedure, call->arguments, editor);
  }
  count_repeat(call->procedure, gist);
  Message reply = results ? sim::reply_message(call->xid, *results)
                          : Message{.stream = rpc::encode_no_program(call->xid)};
  edit(Lie::kWholeReply, reply);
  deliver(peer, incoming.request_id, call->xid, std::move(reply), topics);
}

void LyingServer::edit(std::uint32_t topic, Message& message) {
  for (Lie& lie : lies) {
    if (lie.kind <= Lie::Kind::cut && lie.topic == topic && is_due(lie)) {
      distort(lie, message);
    }
  }
}

void LyingServer::deliver(const std::shared_ptr<Peer>& peer, transport::RequestId request_id,
                          transport::Xid xid, Message reply,
                          const std::vector<std::uint32_t>& topics) {
  const Message before = std::exchange(last_reply_, reply.share());
  const auto lie = std::ranges::find_if(lies, [&](Lie& other) {
    return other.kind > Lie::Kind::cut && std::ranges::count(topics, other.topic) > 0 &&
           is_due(other);
  });
  if (lie == lies.end()) {
    send(*peer, request_id, std::move(reply));
  } else if (lie->kind == Lie::Kind::late) {
    world_.after(std::chrono::milliseconds(lie->value),
                 [this, weak = std::weak_ptr(peer), request_id, held = std::move(reply)] {
                   if (const auto live = weak.lock(); live && live->is_open) {
                     send(*live, request_id, held.share());
                   }
                 });
  } else if (lie->kind == Lie::Kind::twice) {
    send(*peer, request_id, reply.share());
    // Only the bytes say that a message is a reply, so one can be passed off as a call.
    if (peer->channel->can_call() && peer->forged.insert(xid + lie->value).second) {
      change_word(reply, 0, lie->value, true);
      peer->send_call(xid + lie->value, std::move(reply), 0);
    }
  } else if (lie->kind == Lie::Kind::old) {
    reply = before.stream.empty() ? reply.share() : before.share();
    change_word(reply, 0, xid, false);
    send(*peer, request_id, std::move(reply));
  } else if (lie->kind == Lie::Kind::hang_up) {
    drop(*peer);
  }
}

void LyingServer::send(Peer& peer, transport::RequestId request_id, Message reply) {
  ++sends;
  const auto note = [this](const Buffer& buffer) {
    for (const std::byte value : buffer.bytes()) {
      last_send_of_byte[static_cast<std::size_t>(value)] = sends;
    }
  };
  note(reply.stream);
  for (const BulkItem& item : reply.bulk) {
    note(item.data);
  }
  peer.channel->send_reply(request_id, {.body = std::move(reply)});
}

void LyingServer::count_repeat(std::uint32_t procedure, std::span<const std::byte> arguments) {
  if (world_.now() - repeats_since_ >= std::chrono::seconds(1)) {
    repeats_since_ = world_.now();
    repeats_.clear();
  }
  const std::string_view text(reinterpret_cast<const char*>(arguments.data()), arguments.size());
  most_repeats =
      std::max(most_repeats, ++repeats_[std::hash<std::string_view>()(text) + procedure]);
}

}  // namespace rpcrdma::liar
