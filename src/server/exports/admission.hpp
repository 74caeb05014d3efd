#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "server/exports/table/exports.hpp"
#include "server/fh/handle.hpp"

namespace rpcrdma::storage {

class Export;
class Wakeup;

/// What has been established about one call, so that its nowait attempt, the choice of its queue
/// and its operations check the handle's signature and apply the export's rules only once. It ends
/// with the call, and one thread at a time uses it.
struct Admission {
  /// The latest handle whose signature was good.
  std::array<std::byte, kMaxHandleSize> handle{};
  std::size_t handle_size = 0;
  HandleContents contents;

  /// The latest export that the caller may read.
  struct Grant {
    std::uint64_t generation = 0;  ///< It lapses when another table is installed.
    ExportId id = 0;
    Export* exp = nullptr;  ///< Valid while that table's lock is held.
    ExportOptions options;
    Credentials who;
  };
  std::optional<Grant> grant;

  /// Set by an operation that fails with EAGAIN, has changed nothing, and may work after this.
  std::shared_ptr<Wakeup> awaited;
};

}  // namespace rpcrdma::storage
