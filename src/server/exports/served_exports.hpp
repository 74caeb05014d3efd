#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "server/exports/access/refusal_log.hpp"
#include "server/exports/export_reports.hpp"
#include "server/exports/export_volume.hpp"

namespace rpcrdma::storage {

enum class Intent : std::uint8_t { look, change };

/// What the exports give a caller.
struct Grant {
  std::shared_ptr<Volume> volume;
  ExportOptions options;
  Credentials who;   ///< After squashing.
  std::string rest;  ///< Of a path, the part below the export.
};

/// The exports that are in force, and the volume behind each. Thread-safe. Only replace() and
/// recheck() block, and nothing else waits for them.
class ServedExports {
 public:
  /// It may never return, so it must own what it uses.
  using Opener = std::function<Result<std::shared_ptr<Volume>>(const Export&)>;

  /// The number of an Opener's error that says that the export's file system is not the right one.
  static constexpr int kMisplaced = ENOMEDIUM;

  ServedExports(const NameCache& names, bool manage_gids, RefusalLog& refusals, Logger* logger)
      : names_(names), manage_gids_(manage_gids), refusals_(refusals), logger_(logger) {}

  /// All or nothing. An export whose directory is unchanged keeps its volume.
  Result<void> replace(ExportTable table, const Opener& open);

  /// Looks again at the exports that wait, and at those that depend on a mount.
  void recheck(const Opener& open);

  std::vector<ExportStatus> list() const;
  ExportHistory::Served identities() const;
  bool needs_rechecks() const;

  IdMapping id_mapping(const ExportOptions& options) const;

  /// For a mount that has `own` at its root, and can enter the client's exports at or below `path`.
  IdMapping id_mapping(const Address& client, const std::string& path,
                       std::optional<IdMapping> own = std::nullopt) const;

  /// The export whose directory is the root of this branch, or null. EAGAIN if it is not served
  /// yet.
  Outcome<std::shared_ptr<Volume>> exported_at(const Volume& branch) const;

  /// The export at that path, if it is `nohide` for the caller. EAGAIN if that cannot be had yet.
  Outcome<std::shared_ptr<Volume>> unhidden_at(const Caller& caller, const std::string& path) const;

  /// These log each refusal.
  Outcome<Grant> admit(const Caller& caller, ExportId id, Intent intent) const;
  Outcome<Grant> admit(const Caller& caller, std::string_view path) const;

  /// Calls `use` with the volume and the caller's squashed identity, if the caller may look at the
  /// export and no lookup is due. `use` must not block. The table's lock is held throughout, so
  /// this thread is never the one that closes a volume, which can.
  template <typename Use>
  auto glance(const Caller& caller, ExportId id, Use use) const {
    const std::shared_lock lock(mutex_);
    const std::optional<Grant> grant = admit_at_once(caller, id);
    return grant ? use(*grant->volume, grant->who) : std::nullopt;
  }

  Route route(const Caller& caller, ExportId id) const;
  Route route(const Caller& caller, std::string_view path) const;
  Explanation explain(const Address& client, std::string_view path) const;

 private:
  struct Outage {
    std::chrono::steady_clock::time_point began;
    std::chrono::steady_clock::time_point reminder_due;
  };
  struct Served : ExportStatus {
    std::shared_ptr<Volume> volume;  ///< Only while it is `served`.
    std::optional<ExportId> id;      ///< Of the volume that it has, or last had.
    bool is_mistake = false;         ///< It failed for a cause that the admin must mend.
    std::optional<Outage> outage;    ///< While it is logged as waiting.
  };
  struct Verdict;

  static constexpr std::size_t kMaxRetired = 4096;

  static Served prepare(Export entry, const Served* before, const Opener& open);
  const Served* find(const std::string& path) const;
  void install(std::vector<Served> next);
  void announce(Served& now, const Served* before) const;
  void log_about(LogRecord record, const Served& served) const;

  // These need the lock.
  Verdict judge(const Caller& caller, ExportId id, Intent intent, Inquiry& inquiry) const;
  Verdict judge(const Caller& caller, std::string_view path, Inquiry& inquiry) const;
  Verdict judge(const Caller& caller, const Served& served, Intent intent, Inquiry& inquiry) const;
  Outcome<Grant> carry_out(const Caller& caller, Verdict verdict) const;
  std::optional<Grant> admit_at_once(const Caller& caller, ExportId id) const;

  const NameCache& names_;
  const bool manage_gids_;
  RefusalLog& refusals_;
  Logger* logger_;

  std::mutex change_mutex_;          ///< Whoever holds it may read what follows with no other lock.
  mutable std::shared_mutex mutex_;  ///< Never held across anything that can block.
  std::vector<Served> exports_;
  std::map<ExportId, const Served*> by_id_;
  std::set<ExportId> retired_;  ///< Taken away by a reload, and so not worth waiting for.
};

}  // namespace rpcrdma::storage
