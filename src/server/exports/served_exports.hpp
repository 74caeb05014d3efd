#pragma once

// This directory owns the exports: the table that is in force, the access decision for each call,
// each open Export with its submounts, and the NFSv4 pseudo file system. Access decisions never
// block, and run on the event loop too. Everything that touches a file system runs on workers. It
// is part of the file layer, and may call the rest of that layer (fh, filecache, restart, vfs) but
// no NFS version's wire types.

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/exports/access/refusal_log.hpp"
#include "server/exports/admission.hpp"
#include "server/exports/export.hpp"
#include "server/exports/export_reports.hpp"
#include "server/vfs/read_mostly_mutex.hpp"

namespace rpcrdma::storage {

enum class Intent : std::uint8_t { read, modify };

/// What the exports allow one caller.
struct ExportAccess {
  std::shared_ptr<Export> exp;
  ExportOptions options;
  Credentials who;   ///< After squashing.
  std::string rest;  ///< For a mount by path, the part below the export.
};

/// The table of exports that is in force, with the open Export for each entry. Thread-safe. Only
/// replace() and recheck() block, and no other method waits for them.
class ServedExports {
 public:
  /// Opens an export. It may hang for ever, so it must own what it uses.
  using Opener = std::function<Result<std::shared_ptr<Export>>(const ExportEntry&)>;

  /// The errno with which an Opener reports that the export is on the wrong file system.
  static constexpr int kMisplaced = ENOMEDIUM;

  ServedExports(const NssCache& nss_cache, bool manage_gids, RefusalLog& refusals, Logger* logger)
      : nss_cache_(nss_cache), manage_gids_(manage_gids), refusals_(refusals), logger_(logger) {}

  /// All or nothing. An entry whose directory is unchanged keeps its open Export.
  Result<void> replace(ExportTable table, const Opener& open);

  /// Looks again at the exports that wait, and at those that depend on a mount.
  void recheck(const Opener& open);

  std::vector<ExportStatus> list() const;
  ExportHistory::Served identities() const;
  bool needs_rechecks() const;

  IdMapping id_mapping(const ExportOptions& options) const;

  /// The combined mapping for a mount whose root has the mapping `own`, and which can enter the
  /// client's exports at or below `path`.
  IdMapping id_mapping(const Address& client, const std::string& path,
                       std::optional<IdMapping> own = std::nullopt) const;

  /// The export whose directory is the root of this submount, or null. EAGAIN if it is not served
  /// yet.
  ErrnoOr<std::shared_ptr<Export>> exported_at(const Export& submount) const;

  /// The export at that path, if it is `nohide` for the caller. EAGAIN if that cannot be had yet.
  ErrnoOr<std::shared_ptr<Export>> unhidden_at(const NfsCaller& caller,
                                               const std::string& path) const;

  /// Check the caller against the export's rules, and log each refusal.
  ErrnoOr<ExportAccess> admit(const NfsCaller& caller, ExportId id, Intent intent) const;
  ErrnoOr<ExportAccess> admit(const NfsCaller& caller, std::string_view path) const;

  /// Calls `use` with the export and the caller's squashed credentials, if the caller may read the
  /// export, and no name lookup or `subtree_check` is due. `use` must not block. The table's lock
  /// is held throughout, so this thread never drops the last reference to an export: closing one
  /// can block.
  template <typename Use>
  auto with_export_nowait(const NfsCaller& caller, ExportId id, Use use) const {
    const auto lock = mutex_.read();
    std::optional<Admission::Grant> own;
    Admission* const admission = caller.admission.get();
    const Admission::Grant* grant =
        admit_nowait(caller, id, admission != nullptr ? admission->grant : own);
    return grant != nullptr && !grant->options.subtree_check ? use(*grant->exp, grant->who)
                                                             : std::nullopt;
  }

  QueueSelection select_queue(const NfsCaller& caller, ExportId id) const;
  QueueSelection select_queue(const NfsCaller& caller, std::string_view path) const;
  Explanation explain(const Address& client, std::string_view path) const;

 private:
  struct Outage {
    std::chrono::steady_clock::time_point began;
    std::chrono::steady_clock::time_point reminder_due;
  };
  /// An owner of an Export, whose reference count only one processor's calls write.
  struct alignas(kCacheLineSize) Owner {
    std::shared_ptr<Export> exp;
  };
  struct Served : ExportStatus {
    /// A reference to `exp`, for a call.
    std::shared_ptr<Export> share() const;

    std::shared_ptr<Export> exp;   ///< Only while it is `served`.
    std::optional<ExportId> id;    ///< Of its current or latest Export.
    bool is_mistake = false;       ///< It failed for a cause that the admin must mend.
    std::optional<Outage> outage;  ///< While it is logged as waiting.
    std::vector<std::shared_ptr<Owner>> owners;  ///< By processor, while it is installed.
  };
  struct Decision;

  static constexpr std::size_t kMaxRetired = 4096;

  static Served prepare(ExportEntry entry, const Served* before, const Opener& open);
  const Served* find(const std::string& path) const;
  void install(std::vector<Served> next);
  void announce(Served& now, const Served* before) const;
  void log_about(LogRecord record, const Served& served) const;

  // These need the lock.
  Decision decide_access(const NfsCaller& caller, ExportId id, Intent intent,
                         NssLookups& lookups) const;
  Decision decide_access(const NfsCaller& caller, std::string_view path, NssLookups& lookups) const;
  Decision decide_access(const NfsCaller& caller, const Served& served, Intent intent,
                         NssLookups& lookups) const;
  ErrnoOr<ExportAccess> apply_decision(const NfsCaller& caller, Decision decision) const;
  Admission::Grant grant_of(const NfsCaller& caller, Decision& decision) const;

  /// Null unless the caller may read the export. A new grant is kept in `room`.
  const Admission::Grant* admit_nowait(const NfsCaller& caller, ExportId id,
                                       std::optional<Admission::Grant>& room) const;

  /// What the call has been granted on that export, if the table is still the same. It takes no
  /// lock.
  const Admission::Grant* recall(const NfsCaller& caller, ExportId id) const;

  const NssCache& nss_cache_;
  const bool manage_gids_;
  RefusalLog& refusals_;
  Logger* logger_;

  std::mutex change_mutex_;  ///< Its holder may read the members below without `mutex_`.
  ReadMostlyMutex mutex_;    ///< Never held across anything that can block.
  std::atomic<std::uint64_t> generation_ = 0;  ///< Counts the tables that were installed.
  std::vector<Served> exports_;
  std::map<ExportId, const Served*> by_id_;
  std::set<ExportId> retired_;  ///< Removed by a reload, so their handles are stale at once.
};

}  // namespace rpcrdma::storage
