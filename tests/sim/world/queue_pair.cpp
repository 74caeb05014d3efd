#include "world/queue_pair.hpp"

#include <algorithm>

#include "rpcrdma/url.hpp"
#include "rpcrdma/xdr.hpp"
#include "world/port_listener.hpp"

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;
using fabric::Opcode;

bool is_send(Opcode opcode) {
  return opcode == Opcode::send || opcode == Opcode::send_with_invalidate;
}

fabric::Handshake mirrored(const fabric::Handshake& offer) {
  return {offer.private_data, offer.outbound_reads, offer.inbound_reads};
}

}  // namespace

std::shared_ptr<QueuePair> QueuePair::self() {
  return std::static_pointer_cast<QueuePair>(shared_from_this());
}

/// A queue pair that is gone says nothing, though on iWARP its machine's TCP does.
void QueuePair::send(Function<void(QueuePair&)> on_arrival) {
  transmit([sender = self(), arrive = std::move(on_arrival)] {
    const auto other = sender->other_.lock();
    if (other && !other->destroyed_ && !other->forgotten) {
      arrive(*other);
    } else if (sender->machine.is_iwarp) {
      sender->fail({Reason::peer_reset, ECONNRESET, "the peer reset the connection"});
    }
  });
}

void QueuePair::tell(Function<void(fabric::EndpointObserver&)> event) {
  process.post([pair = self(), deliver = std::move(event)] {
    if (pair->observer != nullptr) {
      deliver(*pair->observer);
    }
  });
}

void QueuePair::fail(Fault fault) {
  if (!std::exchange(ending_, true)) {
    give_up();
    tell([this, cause = std::move(fault)](fabric::EndpointObserver& last) {
      observer = nullptr;
      last.on_failed(cause);
    });
  }
}

void QueuePair::breach(const char* what) {
  machine.cluster.world.violation(machine.name + ": " + what);
  const Fault fault{Reason::protocol_error, EREMOTEIO, what};
  send([fault](QueuePair& other) { other.fail(fault); });
  fail(fault);
}

void QueuePair::route() {
  World& world = machine.cluster.world;
  if (path_is_whole() || world.random().chance(50)) {
    tell([](fabric::EndpointObserver& owner) { owner.on_routed(); });
  } else if (world.random().chance(50)) {
    world.after(world.random().up_to(3s), [pair = self()] {
      pair->fail({Reason::no_route, EHOSTUNREACH, "no route to it"});
    });
  }
}

void QueuePair::establish(const fabric::Handshake& offer, Wrap wrap) {
  if (!is_incoming_) {
    transmit([caller = self(), offer, wrap] { caller->answer_request(offer, wrap); });
    return;
  }
  if (offer.outbound_reads > negotiated.outbound_reads) {
    breach("it accepted with more Reads than the caller allows");
  }
  negotiated.inbound_reads = offer.inbound_reads;
  negotiated.outbound_reads = offer.outbound_reads;
  send([offer](QueuePair& caller) {
    caller.negotiated = mirrored(offer);
    caller.open();
    caller.send([](QueuePair& accepter) { accepter.open(); });
  });
}

void QueuePair::answer_request(const fabric::Handshake& offer, Wrap wrap) {
  const auto port = far_machine->device_ports.find(peer.port());
  if (port == far_machine->device_ports.end()) {
    if (far_machine->has_device) {
      fail({Reason::refused, ECONNREFUSED, "nothing listens there"});
    }
    return;
  }
  const auto accepter = std::make_shared<QueuePair>(*far_machine, port->second->process);
  accepter->far_machine = &machine;
  accepter->local = peer;
  accepter->peer = local;
  accepter->is_incoming_ = true;
  accepter->negotiated = mirrored(offer);
  accepter->other_ = self();
  other_ = accepter;
  hand_over(port->second, wrap(accepter));
}

void QueuePair::open() {
  established_ = true;
  tell([](fabric::EndpointObserver& owner) { owner.on_established(); });
}

void QueuePair::close() {
  observer = nullptr;
  ending_ = true;
  if (!std::exchange(closed_, true)) {
    give_up();
    send([](QueuePair& other) {
      other.fail(other.established_ ? Fault{Reason::peer_closed, ECONNABORTED, "disconnected"}
                                    : Fault{Reason::rejected, ECONNREFUSED, "rejected"});
    });
  }
}

void QueuePair::destroy() {
  close();
  destroyed_ = true;
  if (const std::shared_ptr<Keys> domain = std::move(keys)) {
    domain->free_windows(*this);
  }
}

void QueuePair::post_receive(fabric::LocalSegment segment) { receives_.push_back(segment); }

QueuePair::Bytes QueuePair::gather(const fabric::Work& work) {
  Bytes bytes;
  for (const fabric::LocalSegment& segment : work.segments()) {
    if (!keys->covers(segment, {})) {
      breach("posted memory is not registered");
      break;
    }
    bytes.insert(bytes.end(), segment.data, segment.data + segment.length);
  }
  return bytes;
}

void QueuePair::post(const fabric::Work& work) {
  if (!established_) {
    breach("work was posted before the connection was established");
  }
  const Ticket ticket = ledger_.open();
  if (ending_) {
    return;
  }
  if (work.opcode == Opcode::bind || work.opcode == Opcode::invalidate) {
    // It takes its turn behind earlier work, so a window stays open for a while after this post.
    transmit([pair = self(), work, ticket] {
      if (pair->destroyed_) {
        return;
      }
      if (work.opcode == Opcode::bind ? pair->keys->bind(*pair, work)
                                      : pair->keys->invalidate(*pair, work.window.key)) {
        pair->complete(ticket);
      } else {
        pair->breach("a window was bound or invalidated against the rules");
      }
    });
    return;
  }
  if (is_send(work.opcode)) {
    audit_call();
  }
  send([work, ticket, payload = work.opcode == Opcode::read ? Bytes() : gather(work)](
           QueuePair& target) { target.take(work, payload, ticket); });
  if (machine.is_iwarp && work.opcode != Opcode::read) {
    complete(ticket);
  }
}

/// The peer's work request arrives.
void QueuePair::take(const fabric::Work& work, const Bytes& payload, Ticket ticket) {
  Bytes echo = payload;
  if (is_send(work.opcode)) {
    if (!take_send(work, payload)) {
      return;
    }
  } else if (work.remote.length > 0) {
    const bool is_read = work.opcode == Opcode::read;
    std::byte* memory =
        keys->reach(*this, work.remote, {.remote_read = is_read, .remote_write = !is_read});
    if (memory == nullptr) {
      if (!ending_) {
        breach("the peer used a key that does not open that memory");
      }
      return;
    }
    if (is_read) {
      echo.assign(memory, memory + work.remote.length);
    } else {
      std::ranges::copy(payload, memory);
    }
  }
  if (work.opcode == Opcode::read || !far_machine->is_iwarp) {
    send([work, ticket, bytes = std::move(echo)](QueuePair& poster) {
      poster.acknowledged(work, bytes, ticket);
    });
  }
}

bool QueuePair::take_send(const fabric::Work& work, const Bytes& payload) {
  if (ending_) {
    return false;
  }
  const bool invalidates = work.opcode == Opcode::send_with_invalidate;
  if (receives_.empty()) {
    breach("a Send found no receive posted");
  } else if (payload.size() > receives_.front().length) {
    breach("a Send was larger than its receive");
  } else if (!keys->covers(receives_.front(), {.local_write = true})) {
    breach("a posted receive is not registered");
  } else if (invalidates && !keys->invalidate(*this, work.remote.key)) {
    breach("the peer invalidated a key that is no bound window");
  } else {
    std::ranges::copy(payload, receives_.front().data);
    receives_.pop_front();
    audit_reply(payload);
    tell([arrival = fabric::Arrival{static_cast<std::uint32_t>(payload.size()), invalidates,
                                    invalidates ? work.remote.key : 0}](
             fabric::EndpointObserver& owner) { owner.on_received(arrival); });
  }
  return !ending_;
}

/// `payload` is what a Read fetched, or else what the work carried when it was posted.
void QueuePair::acknowledged(const fabric::Work& work, const Bytes& payload, Ticket ticket) {
  if (work.opcode != Opcode::read) {
    if (gather(work) != payload) {
      breach("posted memory was changed before its completion");
    }
  } else {
    const std::byte* next = payload.data();
    for (const fabric::LocalSegment& sink : work.segments()) {
      if (!keys->covers(sink, {.local_write = true})) {
        breach("a Read's sink is not registered");
        return;
      }
      std::copy_n(std::exchange(next, next + sink.length), sink.length, sink.data);
    }
  }
  complete(ticket);
}

void QueuePair::complete(Ticket ticket) {
  ledger_.finish(ticket);
  if (!std::exchange(report_due_, true)) {
    World& world = machine.cluster.world;
    world.after(world.random().any_scale(machine.cluster.completion_delay),
                [pair = self()] { pair->report_completions(); });
  }
}

void QueuePair::report_completions() {
  report_due_ = false;
  if (const std::size_t count = ledger_.collect(); count > 0) {
    tell([count](fabric::EndpointObserver& owner) { owner.on_completed(count); });
  }
}

void QueuePair::audit_call() {
  if (machine.cluster.audit_credits && peer.port() == default_port(Transport::rdma) &&
      ++calls_in_flight_ > most_granted_) {
    breach("it sent more calls than it was ever granted credits");
  }
}

void QueuePair::audit_reply(const Bytes& message) {
  XdrReader header(message);
  header.get_u64();  // The XID and the version.
  most_granted_ = std::max(most_granted_, header.get_u32());
  calls_in_flight_ -= std::min(calls_in_flight_, 1U);
}

}  // namespace rpcrdma::sim
