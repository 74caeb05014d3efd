#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "client/protocol/defaults.hpp"
#include "client/protocol/open_ops.hpp"

namespace rpcrdma::client {

/// The server's promise to recall this before anybody else changes the file or its names. With a
/// write delegation, nobody else has the file open either (RFC 8881 §10.4).
///
/// It must not outlive its protocol.
class Delegation {
 public:
  virtual ~Delegation() = default;

  /// How much longer the promise is sure to hold. It is zero for good once the delegation is being
  /// returned, and for a time while the lease may have run out.
  virtual Duration trusted_for() const = 0;
  virtual bool is_write() const = 0;

  /// Whether it was granted by the call that made this open.
  virtual bool came_with(OpenState state) const = 0;

  /// Opens the file with no call. Zero unless the delegation is trusted and allows that. The caller
  /// checks access, and closes the file with OpenOps::close().
  virtual OpenState open_locally(const Caller& caller, Rights rights) = 0;

  /// Begins to return it. Opens and locks stay as they are.
  virtual void give_back() = 0;
};

using DelegationPtr = std::shared_ptr<Delegation>;

/// What the protocol needs of the caches about a file that has a write delegation.
class DelegationHolder {
 public:
  struct View {
    std::uint64_t change_attr = 0;
    std::uint64_t size = 0;
  };

  /// Ends once the server has every change that is queued for the file.
  virtual Async<void> flush(Interruption* interruption, const FileHandle& file) = 0;

  /// The answer to CB_GETATTR. None if the delegation is better returned.
  virtual std::optional<View> view(const FileHandle& file) const = 0;

 protected:
  ~DelegationHolder() = default;
};

struct DelegationCounts {
  std::uint64_t held = 0;
  std::uint64_t granted = 0;
  std::uint64_t recalled = 0;
};

struct FileToFetch {
  std::string_view name;
  std::size_t size = 0;  ///< How much to read.
};

struct FetchedFile {
  std::size_t index = 0;  ///< Among the files that were asked for.
  OpenedByName found;     ///< It has attributes, and its open is closed already.
};

/// Delegations. This base class is for a protocol that has none.
class DelegationOps {
 public:
  virtual ~DelegationOps() = default;

  /// Null if the file has none that is trusted or may be again.
  virtual DelegationPtr find(const FileHandle& /*file*/) const { return nullptr; }

  /// Whether an open now asks for one.
  virtual bool are_wanted() const { return false; }

  /// Opens, reads and closes files in one call, which leaves their delegations. It goes as far as
  /// fits in the call, or to the first file that fails, and sets `tried` to the number that are not
  /// worth asking for again. That is at least one, unless the call itself fails.
  virtual AsyncResult<std::vector<FetchedFile>> fetch(const Caller& /*caller*/,
                                                      const FileHandle& /*directory*/,
                                                      std::span<const FileToFetch> /*files*/,
                                                      std::size_t& /*tried*/) {
    return not_supported<std::vector<FetchedFile>>();
  }

  /// `holder` may be null.
  virtual void set_holder(DelegationHolder* /*holder*/) {}
  virtual DelegationCounts counts() const { return {}; }
};

}  // namespace rpcrdma::client
