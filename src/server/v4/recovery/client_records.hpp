#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/v4/state/tables.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::server::v4 {

/// The directory `clients` in the state directory. One thread at a time, and every call may block.
///
///     server    `rpcrdma-server 1 `, 32 hex digits and a newline
///     16 hex    the line `rpcrdma-client 2`, a client's name and its Record as XDR, and a digest
///
/// Version 1 of a record lacks the host and the co_verifier. A failure is logged and never stops
/// the server. At worst a client cannot reclaim, and is told.
class RecordDirectory {
 public:
  /// By co_ownerid. A nullopt removes that client's record.
  using Changes = std::map<std::string, std::optional<state::Record>>;

  RecordDirectory(const std::filesystem::path& state_directory, std::shared_ptr<Logger> logger);

  /// The name is made once, at random. Servers that share a handle key but no NFSv4 state have
  /// different names.
  std::string load_server_name();

  /// A damaged record becomes that of an unknown client with every kind of state, so that grace
  /// runs its full length.
  state::Records load();
  /// False unless all of them are on disk, and the server's name too.
  [[nodiscard]] bool save(const Changes& changes);

 private:
  void open();
  void log_failure(std::string_view what, storage::Errno why);

  std::filesystem::path path_;
  std::shared_ptr<Logger> logger_;
  UniqueFd directory_;
  std::string unsaved_server_name_;
  bool is_failing_ = false;
};

}  // namespace rpcrdma::server::v4
