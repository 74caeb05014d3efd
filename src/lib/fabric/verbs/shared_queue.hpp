#pragma once

#include <atomic>
#include <boost/circular_buffer.hpp>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/fabric/verbs/domain.hpp"
#include "lib/fabric/verbs/wr_id.hpp"

namespace rpcrdma::fabric::verbs {

/// A shared receive queue (SRQ). It belongs to the loop's thread, but for handle() and exists().
class VerbsSharedQueue final : public SharedReceiveQueue {
 public:
  VerbsSharedQueue(std::shared_ptr<VerbsDomain> domain, std::uint32_t depth);

  void add(Sge buffer) override;
  bool is_depleted() const override { return is_broken_ || 4 * passed_over_ > buffers_.size(); }

  void mark_broken() { is_broken_ = true; }
  std::uint32_t owner() const { return owner_; }
  std::uint32_t depth() const { return depth_; }

  /// The SRQ is created at its first use, which is in a command. Any thread may call this.
  Result<ibv_srq*, Fault> handle();
  bool exists() const { return handle_ != nullptr; }

  /// The buffer of a completion. It is posted again, with others, some time after give_back().
  const std::byte* take(std::uint32_t index);
  void give_back(std::uint32_t index);

  /// Posts the buffers that wait, once there is an SRQ.
  void flush();

 private:
  struct Slot {
    Sge buffer;
    bool is_passed_over = false;
  };

  /// An SRQ that outlived its device's descriptors could not be destroyed, and its mapping would
  /// hold up the device's removal for ever.
  Device::Reference reference_;
  std::shared_ptr<VerbsDomain> domain_;
  std::uint32_t depth_;
  std::uint32_t owner_ = WrId::next_owner();
  std::vector<Slot> buffers_;
  std::vector<std::uint32_t> unposted_;
  boost::circular_buffer<std::uint32_t> posted_;  ///< In the order in which the device takes them.

  /// Buffers that some queue pair has taken and not completed. If that pair is destroyed in the
  /// middle of a message, some devices never give its buffer back, and nothing tells which it was.
  std::size_t passed_over_ = 0;
  bool is_broken_ = false;

  std::mutex mutex_;
  OwnedSharedQueue owned_;  ///< Guarded by the mutex.
  std::atomic<ibv_srq*> handle_ = nullptr;
};

}  // namespace rpcrdma::fabric::verbs
