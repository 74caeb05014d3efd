// Installing a table of exports, at a start, a reload or a recheck.

#include "server/exports/served_exports.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "server/exports/table/bounded_wait.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

/// Null if the export's mount is missing.
Result<std::shared_ptr<Export>> open_if_mounted(const ExportEntry& entry,
                                                const ServedExports::Opener& open) {
  if (!entry.mountpoint) {
    return open(entry);
  }
  if (!is_mount_root(AT_FDCWD, entry.mountpoint->c_str())) {
    return std::shared_ptr<Export>();
  }
  // The file system may have been unmounted meanwhile, so check the directory that was opened.
  auto exp = open(entry);
  const bool is_own = entry.mountpoint == entry.path;
  if (exp && !(is_own ? is_mount_root((*exp)->root().fd(), "")
                      : is_mount_root(AT_FDCWD, entry.mountpoint->c_str()))) {
    return std::shared_ptr<Export>();
  }
  return exp;
}

std::string duplicate_id_problem(const ExportEntry& one, const ExportEntry& other) {
  return fmt::format("{}: handles cannot tell {} from {}; give each its own fsid=",
                     one.rules.front().origin, one.path, other.path);
}

}  // namespace

std::string_view to_string(ExportState state) noexcept {
  switch (state) {
    case ExportState::served:
      return "served";
    case ExportState::not_mounted:
      return "not_mounted";
    case ExportState::not_answering:
      return "not_answering";
    case ExportState::failed:
      break;
  }
  return "failed";
}

std::shared_ptr<Export> ServedExports::Served::share() const {
  return {owners[static_cast<unsigned>(::sched_getcpu()) % owners.size()], exp.get()};
}

ServedExports::Served ServedExports::prepare(ExportEntry entry, const Served* before,
                                             const Opener& open) {
  Served next{{.entry = std::move(entry)}};
  const std::string& path = next.entry.path;
  if (before != nullptr && before->entry.fsids == next.entry.fsids) {
    next.exp = before->exp;
    next.id = before->id;
  }
  const auto wait = [&](ExportState state, std::string problem) {
    next.state = state;
    next.problem = std::move(problem);
    next.exp = nullptr;
  };
  const auto opened =
      unless_stuck(path, [wanted = next.entry, open] { return open_if_mounted(wanted, open); });
  if (!opened) {
    // An export that hangs while it is being served stays open, under the new rules.
    if (!next.exp) {
      wait(ExportState::not_answering,
           fmt::format("the file system of {} does not answer; it is served once it does", path));
    }
  } else if (!*opened && opened->error().number == kMisplaced) {
    wait(ExportState::not_mounted, opened->error().message);
  } else if (!*opened) {
    wait(ExportState::failed, opened->error().message);
    next.is_mistake = opened->error().code != ErrorCode::unreachable && !next.entry.is_missing;
  } else if (const std::shared_ptr<Export>& exp = **opened; !exp) {
    wait(ExportState::not_mounted,
         fmt::format("nothing is mounted on {}; {} is served once something is",
                     next.entry.mountpoint.value_or(path), path));
  } else if (!next.exp || next.id != exp->id() ||
             next.exp->resolver().kind() != exp->resolver().kind() ||
             !next.exp->root().same_file(exp->root())) {
    next.exp = exp;
    next.id = exp->id();
  }
  return next;
}

const ServedExports::Served* ServedExports::find(const std::string& path) const {
  // While a file system hangs, the symlinks that lead into it are not resolved.
  const auto found = std::ranges::find_if(exports_, [&](const Served& served) {
    return served.entry.path == path || std::ranges::count(served.entry.aliases, path) > 0;
  });
  return found == exports_.end() ? nullptr : &*found;
}

Result<void> ServedExports::replace(ExportTable table, const Opener& open) {
  const std::lock_guard changing(change_mutex_);
  std::vector<Served> next;
  std::map<ExportId, std::size_t> taken;
  for (ExportEntry& entry : table) {
    const Served* before = find(entry.path);
    const Served& added = next.emplace_back(prepare(std::move(entry), before, open));
    if (added.is_mistake) {
      return invalid_argument(added.entry.rules.front().origin + ": " + added.problem);
    }
    if (added.exp) {
      if (const auto [twin, is_new] = taken.emplace(added.exp->id(), next.size() - 1); !is_new) {
        return invalid_argument(duplicate_id_problem(added.entry, next[twin->second].entry));
      }
    }
  }
  install(std::move(next));
  return {};
}

void ServedExports::recheck(const Opener& open) {
  const std::lock_guard changing(change_mutex_);
  std::vector<Served> next = exports_;
  for (Served& served : next) {
    if (served.exp && !served.entry.mountpoint) {
      continue;
    }
    served = prepare(served.entry, &served, open);
    const auto twin = std::ranges::find_if(next, [&](const Served& other) {
      return &other != &served && other.exp && other.id == served.id;
    });
    if (served.exp && twin != next.end()) {
      served = {
          {served.entry, ExportState::failed, duplicate_id_problem(served.entry, twin->entry)}};
    }
  }
  install(std::move(next));
}

void ServedExports::install(std::vector<Served> next) {
  std::map<ExportId, const Served*> by_id;
  for (const Served& old : exports_) {
    const auto keeps_it = [&](const Served& served) { return find(served.entry.path) == &old; };
    if (old.outage && std::ranges::none_of(next, keeps_it)) {
      log_about({LogLevel::info, "unexported", old.entry.path + " is no longer exported"}, old);
    }
  }
  for (Served& served : next) {
    announce(served, find(served.entry.path));
    served.owners.assign(served.exp ? configured_processors() : 0, nullptr);
    for (std::shared_ptr<Owner>& owner : served.owners) {
      owner = std::make_shared<Owner>(Owner{served.exp});
    }
    if (served.id && (served.exp || !by_id.contains(*served.id))) {
      by_id[*served.id] = &served;
    }
  }
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, served] : by_id_) {
      if (!by_id.contains(id) && retired_.size() < kMaxRetired) {
        retired_.insert(id);
      }
    }
    ++generation_;
    exports_.swap(next);
    by_id_.swap(by_id);
  }
  // Closing an export's files can hang too.
  for (Served& old : next) {
    old.owners.clear();
    if (old.exp.use_count() == 1) {
      run_unless_stuck(fmt::format("{}", static_cast<const void*>(old.exp.get())),
                       [exp = std::move(old.exp)]() mutable { exp.reset(); });
    }
  }
}

void ServedExports::announce(Served& now, const Served* before) const {
  using namespace std::chrono_literals;
  const auto time = std::chrono::steady_clock::now();
  now.outage = before != nullptr ? before->outage : std::nullopt;
  const bool is_news = before == nullptr || before->exp != now.exp || before->state != now.state;
  if (logger_ == nullptr || !(is_news || (now.outage && time >= now.outage->reminder_due))) {
    return;
  }
  if (!now.exp) {
    // As for connections: a reminder each time that the wait has doubled.
    const auto began = now.outage ? now.outage->began : time;
    now.outage = {began, time + std::clamp<std::chrono::nanoseconds>(time - began, 1min, 24h)};
    log_about({LogLevel::warn,
               "export_waiting",
               now.problem,
               {{"reason", std::string(to_string(now.state))}}},
              now);
    return;
  }
  const std::string handles =
      now.exp->resolver().kind() == HandleKind::kernel ? "kernel" : "indexed";
  log_about({LogLevel::info,
             "exported",
             fmt::format("exporting {} with {} handles", now.entry.path, handles),
             {{"handles", handles}}},
            now);
  now.outage.reset();
}

void ServedExports::log_about(LogRecord record, const Served& served) const {
  record.fields.push_back({"export", served.entry.path});
  if (served.outage) {
    const auto length = std::chrono::steady_clock::now() - served.outage->began;
    record.fields.push_back({"outage", "export " + served.entry.path});
    record.fields.push_back({"outage_ms", length / std::chrono::milliseconds(1)});
  }
  logger_->write(std::move(record));
}

std::vector<ExportStatus> ServedExports::list() const {
  const auto lock = mutex_.read();
  std::vector<ExportStatus> all;
  all.reserve(exports_.size());
  for (const Served& served : exports_) {
    all.push_back({served.entry, served.state, served.problem,
                   served.exp ? served.exp->error_counts() : ErrorCounts()});
  }
  return all;
}

ExportHistory::Served ServedExports::identities() const {
  const auto lock = mutex_.read();
  ExportHistory::Served all;
  for (const Served& served : exports_) {
    if (served.exp) {
      all.emplace(served.entry.path, served.exp->identity());
    }
  }
  return all;
}

ErrnoOr<std::shared_ptr<Export>> ServedExports::exported_at(const Export& submount) const {
  const auto lock = mutex_.read();
  for (const Served& served : exports_) {
    if (served.exp && served.exp->root().same_file(submount.root())) {
      return served.exp;
    }
  }
  if (const Served* served = find(submount.entry().path); served != nullptr && !served->exp) {
    return Errno{EAGAIN};
  }
  return std::shared_ptr<Export>();
}

bool ServedExports::needs_rechecks() const {
  const auto lock = mutex_.read();
  return std::ranges::any_of(
      exports_, [](const Served& served) { return !served.exp || served.entry.mountpoint; });
}

}  // namespace rpcrdma::storage
