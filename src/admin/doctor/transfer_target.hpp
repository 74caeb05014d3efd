#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "admin/doctor/export_access.hpp"
#include "admin/doctor/sync_client.hpp"

namespace rpcrdma::diagnosis {

inline constexpr std::size_t kMaxTransferSize = std::size_t{1} << 20;

/// As NFS names them: a write goes to the server, which fetches a large one with RDMA Reads.
enum class TransferDirection : std::uint8_t { write, read };

struct Transfer {
  TransferDirection direction = TransferDirection::write;
  std::size_t size = 0;
  std::uint64_t number = 0;  ///< Counts from 0 in each series.
};

/// The source and sink of test transfers at the server: the probe program, or a file. A target
/// changes no file that it did not create.
///
/// Wrong bytes are reported as EILSEQ, and an NFS status as `server_fault`.
class TransferTarget {
 public:
  virtual ~TransferTarget() = default;

  /// kind() is a stable word for JSON, and description() a phrase for messages.
  virtual std::string_view kind() const = 0;
  virtual std::string description() const = 0;

  /// Whether the target knows which bytes to expect.
  virtual bool verifies() const { return true; }

  /// 0 if the target cannot transfer in that direction.
  virtual std::size_t max_size(TransferDirection /*direction*/) const { return kMaxTransferSize; }

  /// Call before each series of at most `count` transfers, with no transfer in flight.
  virtual Result<void> prepare(TransferDirection /*direction*/, std::size_t /*size*/,
                               std::uint64_t /*count*/) {
    return {};
  }

  virtual Call make_call(const Transfer& transfer) = 0;
  virtual Result<void> check(const Transfer& transfer, const Result<Reply>& reply) = 0;

  /// Reads back and compares the data of a series of writes, if check() could not verify it.
  virtual Result<void> read_back() { return {}; }

  /// Removes any file that the target created, even after an interruption. A second interruption
  /// abandons the attempt.
  virtual Result<void> clean_up() { return {}; }
};

/// Chooses the probe program if the server offers it to this host, and otherwise a file in the
/// export. With neither, the error is `program_unavailable`. `client` must outlive the target.
Result<std::unique_ptr<TransferTarget>> choose_target(SyncClient& client,
                                                      const std::optional<OpenExport>& exported);

/// Chooses a scratch file if this user may create one, and otherwise an existing file.
Result<std::unique_ptr<TransferTarget>> choose_file_target(SyncClient& client,
                                                           const OpenExport& exported);

/// The probe's pattern, ready to be sent without a copy.
class Payloads {
 public:
  Payloads();

  Buffer at(std::uint64_t position, std::size_t size) const;

 private:
  Buffer bytes_;
};

/// Whether what arrived is `size` bytes of the pattern.
Result<void> compare_with_pattern(std::span<const std::byte> arrived, std::size_t size,
                                  std::uint64_t position);

/// Fails if a transfer was short, or if there is the offset of a wrong byte.
Result<void> check_received(std::size_t arrived, std::size_t size,
                            std::optional<std::size_t> damage);

}  // namespace rpcrdma::diagnosis
