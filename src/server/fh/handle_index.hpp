#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rpcrdma/function.hpp"
#include "server/fh/index_format.hpp"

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

  /// All of the changes are on disk when it returns, or none.
  ErrnoOr<void> update(const Function<void(Transaction&)>& change);

  ErrnoOr<std::optional<SubmountPoint>> submount_point(ExportId export_id, SubmountId submount);
  ErrnoOr<void> set_submount_point(ExportId export_id, SubmountId submount,
                                   const SubmountPoint& submount_point);

 private:
  HandleIndex() = default;

  /// Returns an LMDB status.
  int transact(unsigned flags, const Function<void(Transaction&)>& work);

  MDB_env* environment_ = nullptr;
};

}  // namespace rpcrdma::storage
