#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "client/core/types.hpp"
#include "nfs/v4/names.hpp"
#include "nfs/v4/sessions.hpp"

/// Writing a COMPOUND call and reading its reply (RFC 8881 §16.2).
namespace rpcrdma::client::v4 {

namespace wire = nfs::v4;
using nfs::Status;

/// Counts the client ids that a mount has had, from 1. Opens and locks are good in only one.
using Epoch = std::uint64_t;

/// SEQUENCE's sa_cachethis. A COMPOUND that is not idempotent needs the server to cache its reply,
/// for a retransmission.
enum class CacheThis : std::uint8_t { no, yes };

class Compound {
 public:
  /// Enough for the results of any operation that has nothing of variable length in them.
  static constexpr std::size_t kPlainResults = 64;

  /// `purpose` is the operation that the statistics count it as.
  explicit Compound(wire::Opcode purpose, CacheThis cachethis = CacheThis::no)
      : purpose_(purpose), cachethis_(cachethis) {}

  template <typename Operation>
  Compound& add(const typename Operation::Arguments& arguments = {},
                std::size_t max_results_size = kPlainResults) {
    nfs::Encoder{writer_}(Operation::kNumber, arguments);
    max_results_size_ += max_results_size;
    ++count_;
    return *this;
  }

  /// Adds a PUTFH, which makes `file` the current filehandle.
  Compound& putfh(const FileHandle& file);

  /// Operations that are added from here on may fail without failing the call, and are no reason to
  /// repeat it. Those before are "essential".
  Compound& then_optional();

  Compound& expect_bulk(std::size_t size);

  /// If such a call may have run and no reply says that it has, it fails with EXDEV and
  /// `retransmitted`, and is not sent as a new call.
  void run_at_most_once() noexcept { runs_at_most_once_ = true; }
  bool runs_at_most_once() const noexcept { return runs_at_most_once_; }

  wire::Opcode purpose() const noexcept { return purpose_; }
  CacheThis cachethis() const noexcept { return cachethis_; }
  std::uint32_t essential_count() const noexcept { return essential_count_.value_or(count_); }

  /// A call that lacks only its credentials, led by a SEQUENCE if `use` is given. Nothing can be
  /// added afterwards.
  Call make_call(std::uint32_t minor_version, const std::optional<wire::SequenceSlot>& use);

 private:
  wire::Opcode purpose_;
  CacheThis cachethis_;
  bool runs_at_most_once_ = false;
  XdrWriter writer_;
  std::optional<Message> operations_;
  std::uint32_t count_ = 0;
  std::optional<std::uint32_t> essential_count_;
  std::size_t max_results_size_ = 0;
  std::size_t max_bulk_size_ = 0;
};

/// The results of a COMPOUND, to be taken in order.
class CompoundResult {
 public:
  /// None if it has no proper header. The first `essential_count` operations decide its status.
  static std::optional<CompoundResult> read(Message results, std::uint32_t essential_count);

  /// Stands for a call that was not sent.
  explicit CompoundResult(Status status) : status_(status) {}

  /// The status of the essential operation that failed, if any did.
  Status status() const noexcept { return status_; }
  bool ok() const noexcept { return status_ == Status::ok; }
  FileError failure() const noexcept { return {nfs::errno_from_status(status_), retransmitted}; }

  /// How many operations the server began, SEQUENCE included.
  std::uint32_t count() const noexcept { return count_; }

  /// Takes the results of the next operation, whatever their status, skipping operations that only
  /// set the filehandle. None if the operation did not run, is a different one, or cannot be
  /// decoded. All later calls then give none too.
  template <typename Operation>
  std::optional<typename Operation::Results> take_any() {
    if (!advance_to(Operation::kNumber)) {
      return std::nullopt;
    }
    return nfs::decode<typename Operation::Results>(body_->reader);
  }

  /// As take_any(), and none if it failed.
  template <typename Operation>
  std::optional<typename Operation::Results> take() {
    auto results = take_any<Operation>();
    if (results && results->status != Status::ok) {
      body_->reader.fail();
      results.reset();
    }
    return results;
  }

  Epoch epoch = 0;

  /// The call may also have run in an earlier session, whose reply cache is lost.
  bool retransmitted = false;

 private:
  struct Body : Recycled {
    explicit Body(Message results) : message(std::move(results)), reader(message) {}

    Message message;
    XdrReader reader;
  };

  bool advance_to(wire::Opcode wanted);

  Status status_;
  std::uint32_t count_ = 0;
  std::uint32_t taken_ = 0;
  std::unique_ptr<Body> body_;
};

}  // namespace rpcrdma::client::v4
