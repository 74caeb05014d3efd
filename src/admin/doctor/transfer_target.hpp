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
enum class Direction : std::uint8_t { write, read };

struct Transfer {
  Direction direction = Direction::write;
  std::size_t size = 0;
  std::uint64_t number = 0;  ///< Counts from 0 in each series.
};

/// What gives and takes the bytes of transfers at the server. It changes no file that it did not
/// make.
///
/// Wrong bytes are reported as EILSEQ, and an NFS status as `server_fault`.
class Partner {
 public:
  virtual ~Partner() = default;

  /// A stable word, and a phrase for people.
  virtual std::string_view kind() const = 0;
  virtual std::string description() const = 0;

  /// Whether it knows which bytes to expect.
  virtual bool verifies() const { return true; }

  /// 0 if it has nothing to offer in that direction.
  virtual std::size_t max_size(Direction /*direction*/) const { return kMaxTransferSize; }

  /// Call it before each series of at most `count` transfers, and let none be in flight.
  virtual Result<void> prepare(Direction /*direction*/, std::size_t /*size*/,
                               std::uint64_t /*count*/) {
    return {};
  }

  virtual Call make_call(const Transfer& transfer) = 0;
  virtual Result<void> check(const Transfer& transfer, const Result<Reply>& reply) = 0;

  /// Compares what a series of writes left, if check() could not.
  virtual Result<void> read_back() { return {}; }

  /// Removes what it made, even after an interruption. A further one gives that up.
  virtual Result<void> clean_up() { return {}; }
};

/// The probe if the server offers it to us, and otherwise files in the export. With neither, the
/// error is `program_unavailable`. The session must outlive the partner.
Result<std::unique_ptr<Partner>> choose_partner(Session& session,
                                                const std::optional<OpenExport>& exported);

/// A scratch file if this user may make one, and otherwise what can be done without.
Result<std::unique_ptr<Partner>> choose_file_partner(Session& session, const OpenExport& exported);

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

/// Whether all of a transfer arrived, and none of it damaged.
Result<void> judge_arrival(std::size_t arrived, std::size_t size,
                           std::optional<std::size_t> damage);

}  // namespace rpcrdma::diagnosis
