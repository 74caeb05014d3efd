#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rpcrdma/function.hpp"
#include "storage/handle.hpp"

struct MDB_env;
struct MDB_txn;

namespace rpcrdma::storage {

struct Place {
  std::uint64_t folder = 0;  ///< An inode number.
  std::string name;

  bool operator==(const Place&) const = default;
};

struct IndexRecord {
  std::uint64_t stamp = 0;    ///< Tells the file from others that have had its inode number.
  std::uint64_t born = 0;     ///< In nanoseconds, or 0 if unknown.
  std::vector<Place> places;  ///< Where it was last seen, newest first.

  bool operator==(const IndexRecord&) const = default;
};

struct IndexKey {
  ExportId export_id = 0;
  std::uint64_t inode = 0;
};

/// Where a file system below an export joins the one above it.
struct Junction {
  std::optional<BranchId> above;  ///< None for the export's own file system.
  FileId folder;
  std::string name;
};

/// Where each file with an indexed handle is: an LMDB file in the state folder. Thread-safe.
///
///     key:   export id (8) | inode (8)
///     value: stamp (8) | born (8) | { folder (8) | name size (1) | name }...
///
/// A junction's key is one byte longer:
///
///     key:   export id (8) | branch id (8) | 'j'
///     value: in a branch (1) | that branch, or 0 (8) | kind (1) | type (1) | size (1) | folder |
///     name
///
/// The key `format` holds `rpcrdma-index 1`.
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

  Outcome<Entry> get(IndexKey key);

  /// All of the changes are on disk when it returns, or none.
  Outcome<void> update(const Function<void(Transaction&)>& change);

  Outcome<std::optional<Junction>> junction(ExportId export_id, BranchId branch);
  Outcome<void> set_junction(ExportId export_id, BranchId branch, const Junction& junction);

 private:
  HandleIndex() = default;

  /// Returns an LMDB status.
  int transact(unsigned flags, const Function<void(Transaction&)>& work);

  MDB_env* environment_ = nullptr;
};

}  // namespace rpcrdma::storage
