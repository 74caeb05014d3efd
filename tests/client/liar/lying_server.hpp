#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "liar/server_model.hpp"
#include "lib/rpc/deferred_deleter.hpp"
#include "world/host.hpp"

namespace rpcrdma::liar {

/// Something done to a reply after the ServerModel has produced it.
struct Lie {
  enum class Kind : std::uint8_t {
    // These change the results of the topic, or with kWholeReply the RPC message.
    status,  ///< The results are only the status `value`.
    word,    ///< The word at `place` becomes `value`.
    add,     ///< `value` is added to it.
    cut,     ///< It and those after it are dropped.

    // These change how a reply that has the topic is sent.
    silence,
    late,   ///< By `value` milliseconds.
    twice,  ///< The copy has `value` added to its XID.
    old,    ///< The reply before it takes its place, under the new XID.
    hang_up,
  };

  static constexpr std::uint32_t kWholeReply = 0;
  static constexpr std::uint32_t kForEver = std::numeric_limits<std::uint32_t>::max();

  Kind kind = Kind::status;
  std::uint32_t topic = kWholeReply;  ///< As an Editor is given it.
  std::uint32_t value = 0;
  std::uint32_t times = 1;
  std::uint32_t place = 0;   ///< It wraps round at the end of the message.
  std::uint32_t spared = 0;  ///< This many replies go by first.
};

/// An NFS server, of both versions, that sits right on a transport and so can say anything.
class LyingServer {
 public:
  LyingServer(sim::Host& host, const transport::Tuning& tuning);
  LyingServer(const LyingServer&) = delete;
  LyingServer& operator=(const LyingServer&) = delete;
  ~LyingServer();

  /// On the transport's usual port.
  void listen(Transport kind);

  /// From now on it is honest.
  void stop_lying();

  void hang_up();

  /// Sends a CB_COMPOUND on the newest connection, if that has room for one.
  void call_back(Message arguments);

  ServerModel model;
  std::vector<Lie> lies;
  std::uint64_t stops_lying_at_call = std::numeric_limits<std::uint64_t>::max();

  // What it has seen and done.
  std::uint64_t calls = 0;
  std::map<std::uint32_t, std::uint64_t> calls_about;
  std::uint32_t most_repeats = 0;  ///< Of one and the same call, within a second.
  std::uint64_t sends = 0;
  std::array<std::uint64_t, 256> last_send_of_byte{};
  std::vector<Result<Message>> callback_results;

 private:
  class Peer;

  void answer(const std::shared_ptr<Peer>& peer, transport::IncomingCall incoming);
  void deliver(const std::shared_ptr<Peer>& peer, transport::RequestId request_id,
               transport::Xid xid, Message reply, const std::vector<std::uint32_t>& topics);
  void send(Peer& peer, transport::RequestId request_id, Message reply);
  void edit(std::uint32_t topic, Message& message);
  void count_repeat(std::uint32_t procedure, std::span<const std::byte> arguments);
  void drop(Peer& peer);

  sim::World& world_;
  rpc::Environment environment_;
  std::vector<std::unique_ptr<transport::ChannelFactory>> factories_;
  rpc::DeferredDeleter deleter_;
  std::list<std::shared_ptr<Peer>> peers_;
  std::vector<std::unique_ptr<fabric::Listener>> listeners_;
  Message last_reply_;
  transport::Xid last_callback_ = 0;
  std::map<std::size_t, std::uint32_t> repeats_;
  TimePoint repeats_since_;
};

}  // namespace rpcrdma::liar
