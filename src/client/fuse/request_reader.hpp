#pragma once

#include <vector>

#include "client/fuse/copy_threads.hpp"
#include "client/fuse/inbox.hpp"

namespace rpcrdma::mount {

/// Reads requests from the device into the inbox. Reading a WRITE is the copy of its data, so while
/// large ones follow one another, several requests are read side by side.
///
/// The loop takes part, waits for the rest, and hands them on in the kernel's order. So at no other
/// time is a request between the kernel's queue and its handler, which KernelCache relies on.
class RequestReader {
 public:
  enum class Queue : std::uint8_t { may_have_more, drained, ended };

  RequestReader(FuseDevice& device, Inbox& inbox, CopyThreads& threads) noexcept
      : device_(device), inbox_(inbox), threads_(threads) {}

  /// Takes the memory for the next read().
  void prepare(bool is_short_of_memory);
  Queue read();

  /// The next of the requests that read() got. Take them all before the next read().
  std::optional<Inbox::Item> take();

 private:
  struct Slot {
    std::size_t index = 0;  ///< Of the inbox's buffer.
    Inbox::Place place;
    FuseDevice::Received received;
  };

  FuseDevice& device_;
  Inbox& inbox_;
  CopyThreads& threads_;
  std::vector<Slot> slots_;       ///< After read(), the filled ones, with the oldest last.
  std::size_t large_writes_ = 0;  ///< In a row, since the queue was last empty.
};

}  // namespace rpcrdma::mount
