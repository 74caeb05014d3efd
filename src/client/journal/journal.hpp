#pragma once

// This directory keeps what a mount cannot fetch again where the next worker finds it: in shared
// memory, which outlives the process. It runs on the mount's event loop, and calls only
// client/core.
//
// The journal is a set of records, and no log. An object that must outlive the process owns a
// Record, saves it before anything outside the process can depend on the change, and erases it by
// being destroyed. A successor takes the records back by kind. Each save is atomic, and there is no
// transaction across records, so every owner orders its saves to be right wherever the process
// dies. docs/dev/takeover.md has the rules.

#include <map>
#include <memory>
#include <vector>

#include "client/journal/arena.hpp"
#include "client/journal/codec.hpp"

namespace rpcrdma::client {

/// The numbers are part of kArenaLayout.
enum class RecordKind : std::uint8_t {
  none,
  mount,
  remote_export,
  peer,
  call,
  lease,
  open_stateid,
  lock_stateid,
  inode,
  inode_state,
  kernel_dentry,
  silly_name,
  open_file,
  extent,
  lock_holder,
  lock_range,
  receipt,
  fuse_session,
  inbox,
  request,
  file_handle,
  directory_handle,
  open_retry,
  mount_point_dentry,
  delegation,
  deferred_change,
  write_slab,
};

class Journal;
class Receipt;

/// Owns one record, or none. It must not outlive its journal.
class Record {
 public:
  Record() = default;
  Record(Record&& other) noexcept;
  Record& operator=(Record&& other) noexcept;
  ~Record() { erase(); }

  explicit operator bool() const noexcept { return journal_ != nullptr; }
  void erase() noexcept;

  /// Unique among the journal's records, and the same after each save. It grows with each new one.
  std::uint64_t id() const noexcept;

  /// One number beside the fields, which starts as zero and is cheap to change.
  std::uint64_t word() const noexcept;
  void set_word(std::uint64_t value) noexcept;

  const Buffer& data() const noexcept { return data_; }

  void read(auto&... fields) const { FieldReader{contents()}(fields...); }

  /// Changes the first fields in place, each atomically but not all together. Their size must be
  /// fixed.
  void overwrite(const auto&... fields) {
    if (*this) {
      FieldWriter{contents().data()}(fields...);
    }
  }

 private:
  friend class Journal;
  struct Header;

  Header& header() const noexcept;
  std::span<std::byte> contents() const noexcept;

  Journal* journal_ = nullptr;
  CellPool::Cell cell_;
  Buffer data_;
};

class Journal {
 public:
  /// Keeps nothing, for a client that will have no successor.
  static Journal& none();

  /// Takes over whatever records the arena holds.
  Journal(Scheduler& scheduler, int arena_file);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  /// Null for none().
  Arena* arena() const noexcept { return arena_.get(); }

  /// Memory for data that a record is to refer to.
  Buffer allocate(std::size_t size) {
    return arena_ ? arena_->allocate(size) : Buffer::allocate(size);
  }

  /// Greater than any id so far, and less than any to come.
  std::uint64_t next_serial() noexcept { return arena_ ? ++last_id_ : 0; }

  /// Makes the record, or replaces its fields.
  void save(Record& record, RecordKind kind, const auto&... fields) {
    save_with(record, kind, Buffer(), fields...);
  }

  /// The same for a record that has data too. That is shared if it is from allocate(), and
  /// otherwise copied.
  void save_with(Record& record, RecordKind kind, const Buffer& data, const auto&... fields) {
    if (arena_) {
      FieldWriter counter;
      counter(fields...);
      Record next = prepare(record, data, counter.size());
      next.overwrite(fields...);
      publish(next, kind);
      record = std::move(next);
    }
  }

  // The takeover.

  /// A predecessor's records of this kind, the oldest first. It gives them once.
  std::vector<Record> inherit(RecordKind kind);

  /// The same for a kind of which there is at most one.
  Record inherit_one(RecordKind kind);

  /// The receipt of a request that a predecessor had taken on.
  std::shared_ptr<Receipt> inherit_receipt(std::uint64_t request);

  /// Erases the records that nobody has inherited.
  void end_takeover();

  /// Whether the server has dealt with every call that a predecessor may have sent. Until then the
  /// receipts are incomplete, and any new call could be overtaken by an old one.
  bool is_settled() const noexcept { return is_settled_; }
  void set_settled(bool is_settled);

  /// Fails with EINTR, or with ETIMEDOUT after `limit`.
  AsyncResult<void> await_settled(Interruption* interruption, std::optional<Duration> limit);

 private:
  friend class Record;

  Journal() = default;
  void load();
  Record prepare(const Record& old, const Buffer& data, std::size_t size);
  static void publish(const Record& record, RecordKind kind);

  std::unique_ptr<Arena> arena_;
  std::uint64_t last_id_ = 0;
  std::map<RecordKind, std::vector<Record>> inherited_;
  std::map<std::uint64_t, std::shared_ptr<Receipt>> receipts_;
  bool is_settled_ = true;
  std::optional<Condition> settled_;
};

}  // namespace rpcrdma::client
