#include "client/io/append/server_appends.hpp"

#include "nfs/common/append.hpp"

namespace rpcrdma::client {
namespace {

/// Keeps the numbers of our own receipts apart from those of the kernel's requests.
constexpr std::uint64_t kOwnReceipts = std::uint64_t{3} << 62;

/// After this many, the write verifier is taken to be unreliable.
constexpr int kMaxFirstTries = 8;

}  // namespace

AsyncResult<DataWritten> ServerAppends::write(const FileHandle& file, Extent& extent, Fence fence) {
  Journal& journal = context_.journal();
  if (!extent.receipt) {
    extent.receipt = std::make_shared<Receipt>(journal, kOwnReceipts | journal.next_serial());
    extent.save();
  }
  Caller caller = *extent.writer;
  caller.receipt = extent.receipt;
  const auto earlier = co_await context_.earlier_outcome(caller);
  if (!earlier) {
    co_return earlier.error();
  }
  if (*earlier == Receipt::Outcome::done) {
    co_return DataWritten{extent.data.size(), Stability::stable, write_verifier_.value_or(0)};
  }
  auto written = co_await write_once(caller, file, extent, fence);
  if (!written && (written.error().number == EFBIG || written.error().number == EINVAL)) {
    written = co_await data_ops_.write(caller, file, extent.offset, extent.data, Stability::stable,
                                       fence);
    are_refused_ = are_refused_ || written;
  }
  if (written && written->stability != Stability::stable) {
    co_return FileError{EIO};
  }
  co_return written;
}

AsyncResult<DataWritten> ServerAppends::write_once(const Caller& caller, const FileHandle& file,
                                                   const Extent& extent, Fence fence) {
  for (int tries = 0;; ++tries) {
    const bool is_repeat =
        caller.receipt->outcome() != Receipt::Outcome::none || tries >= kMaxFirstTries;
    if (!is_repeat && (!write_verifier_ || tries > 0)) {
      const auto committed = co_await data_ops_.commit(*extent.writer, file);
      if (!committed) {
        co_return committed.error();
      }
      write_verifier_ = committed->write_verifier;
    }
    nfs::Append how = nfs::Append::repeat(extent.offset);
    if (!is_repeat) {
      how = nfs::Append::first(write_verifier_.value_or(0));
    }
    auto written = co_await data_ops_.write(caller, file, how.as_offset(), extent.data,
                                            Stability::stable, fence);
    if (written || written.error().number != EXDEV ||
        (is_repeat && !written.error().retransmitted)) {
      co_return written;
    }
    if (written.error().retransmitted) {
      caller.receipt->note(Receipt::Outcome::in_doubt);
    }
  }
}

}  // namespace rpcrdma::client
