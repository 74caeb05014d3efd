#include "server/fh/handle_index.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <lmdb.h>
#include <sys/stat.h>

#include <cstdio>

#include "server/vfs/identity.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::string_view kIndexFormat = "rpcrdma-index 1";

// Address space, not disk: room for some hundred million files.
constexpr std::size_t kMaxSize = std::size_t{1} << (sizeof(void*) == 8 ? 34 : 29);

/// Far more than the workers that can be inside a transaction at once.
constexpr unsigned kMaxReaders = 2048;

/// Disk space held past the file's end. Without it a full disk would keep names from being looked
/// up, and so from being removed.
constexpr off_t kReserve = off_t{2} << 20;

MDB_val value_of(std::string_view bytes) { return {bytes.size(), const_cast<char*>(bytes.data())}; }

Errno errno_of(int status) { return {status == MDB_MAP_FULL || status == ENOSPC ? ENOSPC : EIO}; }

/// LMDB maps the file, so reading a page that was cut off would kill the process. A sound file may
/// lack a few free pages at its end, so only the loss of a quarter or more is certain damage.
bool is_truncated(MDB_env* environment, const std::filesystem::path& file) {
  MDB_envinfo info{};
  MDB_stat pages{};
  std::error_code error;
  return mdb_env_info(environment, &info) != 0 || mdb_env_stat(environment, &pages) != 0 ||
         std::filesystem::file_size(file, error) / pages.ms_psize * 4 <=
             (info.me_last_pgno + 1) * 3;
}

/// Returns an LMDB status. The file gets its name only once it is whole, so an empty one is damage.
int make_if_missing(const std::filesystem::path& file) {
  if (struct stat seen{}; ::stat(file.c_str(), &seen) == 0) {
    return seen.st_size == 0 ? MDB_CORRUPTED : 0;
  }
  if (errno != ENOENT) {
    return errno;
  }
  const std::string draft = file.string() + ".new";
  ::unlink(draft.c_str());
  MDB_env* environment = nullptr;
  int status = mdb_env_create(&environment);
  if (status == 0) {
    status = mdb_env_open(environment, draft.c_str(), MDB_NOSUBDIR | MDB_NOLOCK, 0600);
  }
  if (status == 0) {
    status = mdb_env_sync(environment, 1);
  }
  mdb_env_close(environment);
  if (status != 0) {
    return status;
  }
  const UniqueFd directory(::open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return directory && ::rename(draft.c_str(), file.c_str()) == 0 && ::fsync(directory.get()) == 0
             ? 0
             : errno;
}

}  // namespace

std::optional<std::string_view> HandleIndex::Transaction::get_bytes(std::string_view key) {
  MDB_val wanted = value_of(key);
  MDB_val found{};
  const int status = status_ != 0 ? status_ : mdb_get(handle_, table_, &wanted, &found);
  if (status != 0) {
    status_ = status == MDB_NOTFOUND ? 0 : status;
    return std::nullopt;
  }
  return std::string_view(static_cast<const char*>(found.mv_data), found.mv_size);
}

void HandleIndex::Transaction::put_bytes(std::string_view key, std::string_view value) {
  MDB_val stored_key = value_of(key);
  MDB_val stored_value = value_of(value);
  if (status_ == 0) {
    status_ = mdb_put(handle_, table_, &stored_key, &stored_value, 0);
  }
}

HandleIndex::Entry HandleIndex::Transaction::get(IndexKey key) {
  const auto bytes = get_bytes(encode(key));
  Entry entry = bytes ? decode_index_record(*bytes) : std::nullopt;
  if (bytes && !entry) {
    status_ = MDB_CORRUPTED;
  }
  return entry;
}

void HandleIndex::Transaction::put(IndexKey key, const Entry& entry) {
  const std::string bytes = encode(key);
  if (entry) {
    put_bytes(bytes, encode(*entry));
  } else if (get_bytes(bytes)) {
    MDB_val stored_key = value_of(bytes);
    status_ = mdb_del(handle_, table_, &stored_key, nullptr);
  }
}

Result<std::unique_ptr<HandleIndex>> HandleIndex::open(const std::filesystem::path& file) {
  std::unique_ptr<HandleIndex> index(new HandleIndex);
  int status = make_if_missing(file);
  if (status == 0) {
    status = mdb_env_create(&index->environment_);
  }
  if (status == 0) {
    status = mdb_env_set_mapsize(index->environment_, kMaxSize);
  }
  if (status == 0) {
    status = mdb_env_set_maxreaders(index->environment_, kMaxReaders);
  }
  if (status == 0) {
    status = mdb_env_open(index->environment_, file.c_str(), MDB_NOSUBDIR | MDB_NOTLS, 0600);
  }
  if (status == 0 && is_truncated(index->environment_, file)) {
    status = MDB_CORRUPTED;
  }
  if (status == 0) {
    status = index->transact(0, [](Transaction& transaction) {
      const auto format = transaction.get_bytes("format");
      if (!format) {
        transaction.put_bytes("format", kIndexFormat);
      } else if (*format != kIndexFormat) {
        transaction.status_ = MDB_VERSION_MISMATCH;
      }
    });
  }
  if (status != 0) {
    return Error{ErrorCode::system, status > 0 ? status : EIO,
                 fmt::format("cannot open the handle index {}: {}; restore it from a copy, or "
                             "remove it and have every client mount again",
                             file.string(), mdb_strerror(status))};
  }
  index->reserve_room();
  return index;
}

HandleIndex::~HandleIndex() {
  commit_waiting();
  mdb_env_close(environment_);
}

void HandleIndex::reserve_room() {
  int descriptor = -1;
  if (struct stat seen{};
      mdb_env_get_fd(environment_, &descriptor) == 0 && ::fstat(descriptor, &seen) == 0 &&
      seen.st_size != reserved_for_ &&
      ::fallocate(descriptor, FALLOC_FL_KEEP_SIZE, seen.st_size, kReserve) == 0) {
    reserved_for_ = seen.st_size;
  }
}

int HandleIndex::transact(unsigned flags, const Function<void(Transaction&)>& work) {
  Transaction transaction;
  if (const int status = mdb_txn_begin(environment_, nullptr, flags, &transaction.handle_)) {
    return status;
  }
  std::unique_ptr<MDB_txn, decltype(&mdb_txn_abort)> owner(transaction.handle_, mdb_txn_abort);
  transaction.status_ = mdb_dbi_open(transaction.handle_, nullptr, 0, &transaction.table_);
  work(transaction);
  return transaction.status_ != 0 ? transaction.status_ : mdb_txn_commit(owner.release());
}

ErrnoOr<HandleIndex::Entry> HandleIndex::get(IndexKey key) {
  Entry entry;
  if (const std::lock_guard lock(mutex_); to_erase_.contains(key) || being_erased_.contains(key)) {
    return entry;
  }
  const auto found = read([&](Transaction& in) { entry = in.get(key); });
  return found ? ErrnoOr<Entry>(std::move(entry)) : found.error();
}

ErrnoOr<void> HandleIndex::read(const Function<void(Transaction&)>& work) {
  const int status = transact(MDB_RDONLY, work);
  return status == 0 ? ErrnoOr<void>() : errno_of(status);
}

ErrnoOr<std::optional<SubmountPoint>> HandleIndex::submount_point(ExportId export_id,
                                                                  SubmountId submount) {
  std::optional<SubmountPoint> submount_point;
  const int status = transact(MDB_RDONLY, [&](Transaction& in) {
    if (const auto bytes = in.get_bytes(submount_point_key(export_id, submount))) {
      submount_point = decode_submount_point(*bytes);
      in.status_ = submount_point ? 0 : MDB_CORRUPTED;
    }
  });
  if (status != 0) {
    return errno_of(status);
  }
  return submount_point;
}

ErrnoOr<void> HandleIndex::set_submount_point(ExportId export_id, SubmountId submount,
                                              const SubmountPoint& submount_point) {
  return update([&](Transaction& in) {
    in.put_bytes(submount_point_key(export_id, submount), encode(submount_point));
  });
}

ErrnoOr<void> HandleIndex::update(const Function<void(Transaction&)>& change) {
  Update own{change};
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(&own);
  }
  (void)commits_.await(Durability::data, [this](Durability /*needed*/) {
    commit_waiting();
    return ErrnoOr<void>();
  });
  return own.status == 0 ? ErrnoOr<void>() : errno_of(own.status);
}

void HandleIndex::erase_lazily(IndexKey key) {
  std::unique_lock lock(mutex_);
  to_erase_.insert(key);
  if (to_erase_.size() >= kMaxLazyErasures) {
    lock.unlock();
    (void)update([](Transaction& /*in*/) {});
  }
}

/// The erasures come first, since a later file may have the same inode number.
void HandleIndex::commit_waiting() {
  std::unique_lock lock(mutex_);
  const std::vector<Update*> updates = std::exchange(waiting_, {});
  being_erased_.swap(to_erase_);
  lock.unlock();
  if (updates.empty() && being_erased_.empty()) {
    return;
  }
  resume_own_identity();
  const int status = transact(0, [&](Transaction& in) {
    for (const IndexKey key : being_erased_) {
      in.put(key, std::nullopt);
    }
    for (const Update* update : updates) {
      update->change(in);
    }
  });
  reserve_room();
  lock.lock();
  being_erased_.clear();
  for (Update* update : updates) {
    update->status = status;
  }
}

}  // namespace rpcrdma::storage
