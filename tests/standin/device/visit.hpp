#pragma once

#include "standin/device/memory.hpp"

namespace rpcrdma::standin {

/// A send work request, in terms that outlast the objects that it named.
struct Work {
  std::uint64_t wr_id;
  std::uint32_t sequence;
  ibv_wr_opcode opcode;
  bool signalled;
  bool is_inline;
  std::span<const ibv_sge> entries;
  std::uint64_t length;
  std::uint64_t remote_address;
  std::uint32_t rkey;
  Binding binding;
};

/// Why a work request must be tried again.
enum class Delay : std::uint8_t { none, no_answer, no_receive, inbox_full };

struct Outcome {
  ibv_wc_status status = IBV_WC_SUCCESS;
  Delay delay = Delay::none;
  std::uint8_t rnr_timer = 0;
};

/// Carries out the work of one doorbell, for both cards. While it lasts it is the `visitor` of the
/// peer's queue pair, whose owner waits for it before taking anything away.
class Visit {
 public:
  Visit(Process& process, QpRecord& qp);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  Outcome perform(const Work& work);

 private:
  bool is_answered() const;
  /// Checks the local entries, and notes where they lie.
  bool gather(const Work& work, unsigned access);
  Outcome send(const Work& work);
  Outcome transfer(const Work& work);
  Outcome copy(const Work& work, std::uintptr_t remote);
  /// The peer's card refuses the request, and fails its own queue pair.
  Outcome refuse(ibv_wc_status status, ibv_event_type event);

  Process& process_;
  Fabric& fabric_;
  QpRecord& qp_;
  QpRecord& peer_;
  bool entered_ = false;
  bool delivered_ = false;
  std::size_t local_count_ = 0;
  std::array<iovec, 96> local_;
};

}  // namespace rpcrdma::standin
