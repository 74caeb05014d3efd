#include "server/daemon/handover.hpp"

#include <fmt/core.h>

#include "server/daemon/systemd_notifier.hpp"
#include "server/restart/drc_file.hpp"
#include "server/restart/handover_file.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

/// Release 0.1.0 stored descriptors only as it stopped, as `locks-SERIAL-INDEX`.
Result<server::RestoredCounts> restore_from_file(server::FileService& service,
                                                 server::DescriptorStore& store,
                                                 const storage::HandoverFile& file) {
  std::map<std::string, UniqueFd> stored = store.take_earlier("locks-");
  for (const auto& [name, descriptor] : stored) {
    store.remove(name);
  }
  Result<storage::Handover> handover = file.take();
  server::HandoverState saved_state;
  for (std::uint64_t index = 0; handover && index < handover->descriptors; ++index) {
    auto found = stored.extract(fmt::format("locks-{:016x}-{}", handover->serial, index));
    saved_state.descriptors.push_back(found ? std::move(found.mapped()) : UniqueFd());
  }
  if (handover) {
    saved_state.state = std::move(handover->state);
  }
  Result<server::RestoredCounts> counts =
      handover ? service.restore_state(saved_state) : handover.error();
  for (auto& [name, descriptor] : stored) {
    saved_state.descriptors.push_back(std::move(descriptor));
  }
  // Unlock explicitly. Closing is not enough while systemd may hold copies of the descriptors.
  for (UniqueFd& unwanted : saved_state.descriptors) {
    (void)storage::LockableFile(std::move(unwanted)).release({});
  }
  return counts;
}

}  // namespace

void persist_drc(Server& server, const std::filesystem::path& state_directory,
                 const std::shared_ptr<Logger>& log) {
  const auto file = std::make_shared<storage::DrcFile>(state_directory, log);
  const storage::DrcFile::Earlier earlier = file->open();
  const RestoredReplies replies = server.record_replies(
      earlier.records(), [file](std::size_t slot, std::span<const std::byte> record) {
        // A loop must not wait for a disk. It answers a non-idempotent call only to say that the
        // call did not run, and that reply need not survive a restart.
        if (!EventLoop::is_any_running_here()) {
          file->write(slot, record);
        }
      });
  if (replies.unreadable > 0) {
    log->write({LogLevel::warn,
                "handover_ignored",
                fmt::format("{} of the replies in {} cannot be read, and are not used; those calls "
                            "may run again",
                            replies.unreadable, file->path().string()),
                {{"file", file->path().string()}}});
  }
  if (replies.restored > 0) {
    log->write(
        {LogLevel::info,
         "replies_restored",
         fmt::format("took over the last server's replies to {} of its calls", replies.restored),
         {{"replies", static_cast<std::int64_t>(replies.restored)}}});
  }
}

void restore_clients(server::FileService& service, server::DescriptorStore& descriptors,
                     const std::filesystem::path& state_directory, Logger& log) {
  const storage::HandoverFile file(state_directory);
  const Result<server::RestoredCounts> taken = restore_from_file(service, descriptors, file);
  if (taken) {
    const auto count = [](std::size_t number) { return static_cast<std::int64_t>(number); };
    log.write({LogLevel::info,
               "clients_restored",
               fmt::format("took over the last server's NFSv4 state; clients: {}, opens: {}, "
                           "delegations: {}, locked "
                           "files: {}, of which {} were never unlocked",
                           taken->clients, taken->opens, taken->delegations, taken->locked_files,
                           taken->never_unlocked),
               {{"clients", count(taken->clients)},
                {"opens", count(taken->opens)},
                {"delegations", count(taken->delegations)},
                {"locked_files", count(taken->locked_files)},
                {"never_unlocked", count(taken->never_unlocked)}}});
  } else if (taken.error().number != ENOENT) {
    const LogLevel level = taken.error().number == ESTALE ? LogLevel::info : LogLevel::warn;
    log.write({level,
               "handover_ignored",
               fmt::format("{} {}, and is not used; NFSv4 clients reclaim their opens and locks",
                           file.path().string(), taken.error().message),
               {{"file", file.path().string()}}});
  }
}

void save_clients(server::FileService& service, const std::filesystem::path& state_directory,
                  Logger& log) {
  server::HandoverState saved_state = service.save_state();
  if (saved_state.state.empty()) {
    return;
  }
  const storage::HandoverFile file(state_directory);
  const Result<void> put = file.put({.state = std::move(saved_state.state)});
  if (put) {
    return;
  }
  log.write({LogLevel::warn,
             "handover_failed",
             fmt::format("{} {}; NFSv4 clients will have to reclaim their opens and locks; check "
                         "that disk and its free space",
                         file.path().string(), put.error().message),
             {{"file", file.path().string()}}});
}

}  // namespace rpcrdma::rpcrdmad
