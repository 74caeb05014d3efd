#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rpcrdma/function.hpp"
#include "server/fh/index_format.hpp"
#include "server/filecache/shared_flush.hpp"

struct MDB_env;
struct MDB_txn;

namespace rpcrdma::storage {

/// Records the location of each file that has an indexed handle: an LMDB file in the state
/// directory. Besides the keys of index_format.hpp it has `format`, which holds `rpcrdma-index 1`.
/// Thread-safe.
class HandleIndex {
 public:
  using Entry = std::optional<IndexRecord>;

  class Transaction {
   public:
    /// After a failure, these do nothing and the transaction fails.
    Entry get(IndexKey key);
    void put(IndexKey key, const Entry& entry);

   private:
    friend class HandleIndex;

    std::optional<std::string_view> get_bytes(std::string_view key);
    void put_bytes(std::string_view key, std::string_view value);

    MDB_txn* handle_ = nullptr;
    unsigned table_ = 0;
    int status_ = 0;
  };

  static Result<std::unique_ptr<HandleIndex>> open(const std::filesystem::path& file);
  HandleIndex(const HandleIndex&) = delete;
  HandleIndex& operator=(const HandleIndex&) = delete;
  ~HandleIndex();

  ErrnoOr<Entry> get(IndexKey key);

  /// For many gets at the price of one. It may still see records that are being erased lazily.
  ErrnoOr<void> read(const Function<void(Transaction&)>& work);

  /// All of the changes are on disk when it returns, or none. Updates that wait at the same time
  /// share one transaction, so `change` may run on another thread.
  ErrnoOr<void> update(const Function<void(Transaction&)>& change);

  /// The record is gone at once for get() and for updates, but from the disk only with the next
  /// update. So a crash may bring it back.
  void erase_lazily(IndexKey key);

  ErrnoOr<std::optional<SubmountPoint>> submount_point(ExportId export_id, SubmountId submount);
  ErrnoOr<void> set_submount_point(ExportId export_id, SubmountId submount,
                                   const SubmountPoint& submount_point);

 private:
  struct Update {
    const Function<void(Transaction&)>& change;
    int status = 0;
  };

  static constexpr std::size_t kMaxLazyErasures = 256;

  HandleIndex() = default;

  void commit_waiting();
  void reserve_room();

  /// Returns an LMDB status.
  int transact(unsigned flags, const Function<void(Transaction&)>& work);

  MDB_env* environment_ = nullptr;
  SharedFlush commits_;
  std::int64_t reserved_for_ = -1;  ///< The file's size when room was last reserved past it.

  std::mutex mutex_;
  std::vector<Update*> waiting_;
  std::set<IndexKey> to_erase_;
  std::set<IndexKey> being_erased_;  ///< Changed only by the commit that is running.
};

}  // namespace rpcrdma::storage
