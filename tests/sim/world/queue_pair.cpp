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

fabric::ConnectionParams mirrored(const fabric::ConnectionParams& offer) {
  return {offer.private_data, offer.ord, offer.ird};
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
  process->post([pair = self(), deliver = std::move(event)] {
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

void QueuePair::violate(const char* what) {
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

void QueuePair::establish(const fabric::ConnectionParams& offer, Wrap wrap) {
  if (!is_incoming_) {
    transmit([caller = self(), offer, wrap] { caller->answer_request(offer, wrap); });
    return;
  }
  if (offer.ord > negotiated.ord) {
    violate("it accepted with more Reads than the caller allows");
  }
  negotiated.ird = offer.ird;
  negotiated.ord = offer.ord;
  send([offer](QueuePair& caller) {
    caller.negotiated = mirrored(offer);
    caller.open();
    caller.send([](QueuePair& accepter) { accepter.open(); });
  });
}

void QueuePair::answer_request(const fabric::ConnectionParams& offer, Wrap wrap) {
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
  if (const std::shared_ptr<SimDomain> released = std::move(domain)) {
    released->free_windows(*this);
  }
}

void QueuePair::post_receive(fabric::Sge segment) { receives_.push_back(segment); }

QueuePair::Bytes QueuePair::gather(const fabric::WorkRequest& wr) {
  Bytes bytes;
  for (const fabric::Sge& segment : wr.sges()) {
    if (!domain->covers(segment, {})) {
      violate("posted memory is not registered");
      break;
    }
    bytes.insert(bytes.end(), segment.data, segment.data + segment.length);
  }
  return bytes;
}

void QueuePair::post(const fabric::WorkRequest& wr) {
  if (!established_) {
    violate("work was posted before the connection was established");
  }
  const WrIndex wr_index = sequencer_.open();
  if (ending_) {
    return;
  }
  if (wr.opcode == Opcode::bind_mw || wr.opcode == Opcode::local_inv) {
    // A bind or invalidate runs behind earlier WRs, so a window stays bound for a while after its
    // invalidate is posted.
    transmit([pair = self(), wr, wr_index] {
      if (pair->destroyed_) {
        return;
      }
      if (wr.opcode == Opcode::bind_mw ? pair->domain->bind(*pair, wr)
                                       : pair->domain->invalidate(*pair, wr.window.rkey)) {
        pair->complete(wr_index);
      } else {
        pair->violate("a window was bound or invalidated against the rules");
      }
    });
    return;
  }
  if (is_send(wr.opcode)) {
    audit_call();
  }
  send([wr, wr_index, payload = wr.opcode == Opcode::rdma_read ? Bytes() : gather(wr)](
           QueuePair& target) { target.take(wr, payload, wr_index); });
  if (machine.is_iwarp && wr.opcode != Opcode::rdma_read) {
    complete(wr_index);
  }
}

/// The peer's work request arrives.
void QueuePair::take(const fabric::WorkRequest& wr, const Bytes& payload, WrIndex wr_index) {
  Bytes echo = payload;
  if (is_send(wr.opcode)) {
    if (!take_send(wr, payload)) {
      return;
    }
  } else if (wr.remote.length > 0) {
    const bool is_read = wr.opcode == Opcode::rdma_read;
    std::byte* memory =
        domain->reach(*this, wr.remote, {.remote_read = is_read, .remote_write = !is_read});
    if (memory == nullptr) {
      if (!ending_) {
        violate("the peer used a key that does not open that memory");
      }
      return;
    }
    if (is_read) {
      echo.assign(memory, memory + wr.remote.length);
    } else {
      std::ranges::copy(payload, memory);
    }
  }
  if (wr.opcode == Opcode::rdma_read || !far_machine->is_iwarp) {
    send([wr, wr_index, bytes = std::move(echo)](QueuePair& poster) {
      poster.acknowledged(wr, bytes, wr_index);
    });
  }
}

bool QueuePair::take_send(const fabric::WorkRequest& wr, const Bytes& payload) {
  if (ending_) {
    return false;
  }
  const bool invalidates = wr.opcode == Opcode::send_with_invalidate;
  if (receives_.empty()) {
    violate("a Send found no receive posted");
  } else if (payload.size() > receives_.front().length) {
    violate("a Send was larger than its receive");
  } else if (!domain->covers(receives_.front(), {.local_write = true})) {
    violate("a posted receive is not registered");
  } else if (invalidates && !domain->invalidate(*this, wr.remote.rkey)) {
    violate("the peer invalidated a key that is no bound window");
  } else {
    std::ranges::copy(payload, receives_.front().data);
    receives_.pop_front();
    audit_reply(payload);
    tell([wc = fabric::ReceiveCompletion{static_cast<std::uint32_t>(payload.size()), invalidates,
                                         invalidates ? wr.remote.rkey : 0}](
             fabric::EndpointObserver& owner) { owner.on_received(wc); });
  }
  return !ending_;
}

/// `payload` is what a Read fetched, or else what the WR carried when it was posted.
void QueuePair::acknowledged(const fabric::WorkRequest& wr, const Bytes& payload,
                             WrIndex wr_index) {
  if (wr.opcode != Opcode::rdma_read) {
    if (gather(wr) != payload) {
      violate("posted memory was changed before its completion");
    }
  } else {
    const std::byte* next = payload.data();
    for (const fabric::Sge& sink : wr.sges()) {
      if (!domain->covers(sink, {.local_write = true})) {
        violate("a Read's sink is not registered");
        return;
      }
      std::copy_n(std::exchange(next, next + sink.length), sink.length, sink.data);
    }
  }
  complete(wr_index);
}

void QueuePair::complete(WrIndex wr_index) {
  sequencer_.finish(wr_index);
  if (!std::exchange(report_due_, true)) {
    World& world = machine.cluster.world;
    world.after(world.random().any_scale(machine.cluster.completion_delay),
                [pair = self()] { pair->report_completions(); });
  }
}

void QueuePair::report_completions() {
  report_due_ = false;
  if (const std::size_t count = sequencer_.collect(); count > 0) {
    tell([count](fabric::EndpointObserver& owner) { owner.on_completed(count); });
  }
}

void QueuePair::audit_call() {
  if (machine.cluster.audit_credits && peer.port() == default_port(Transport::rdma) &&
      ++calls_in_flight_ > most_granted_) {
    violate("it sent more calls than it was ever granted credits");
  }
}

void QueuePair::audit_reply(const Bytes& message) {
  XdrReader header(message);
  header.get_u64();  // The XID and the version.
  most_granted_ = std::max(most_granted_, header.get_u32());
  calls_in_flight_ -= std::min(calls_in_flight_, 1U);
}

}  // namespace rpcrdma::sim
