#include "server/daemon/handover.hpp"

#include <fmt/core.h>

#include "server/daemon/supervisor.hpp"
#include "server/restart/drc_file.hpp"
#include "server/restart/handover_file.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

/// Release 0.1.0 stored descriptors only as it stopped, as `locks-SERIAL-INDEX`.
Result<server::Inherited> take_legacy(server::FileService& service, server::DescriptorStore& store,
                                      const storage::HandoverFile& file) {
  std::map<std::string, UniqueFd> stored = store.take_earlier("locks-");
  for (const auto& [name, descriptor] : stored) {
    store.remove(name);
  }
  Result<storage::Handover> handover = file.take();
  server::Legacy legacy;
  for (std::uint64_t index = 0; handover && index < handover->descriptors; ++index) {
    auto found = stored.extract(fmt::format("locks-{:016x}-{}", handover->serial, index));
    legacy.descriptors.push_back(found ? std::move(found.mapped()) : UniqueFd());
  }
  if (handover) {
    legacy.state = std::move(handover->state);
  }
  Result<server::Inherited> inherited = handover ? service.inherit(legacy) : handover.error();
  for (auto& [name, descriptor] : stored) {
    legacy.descriptors.push_back(std::move(descriptor));
  }
  // Closing them would not do, while systemd may still have copies.
  for (UniqueFd& unwanted : legacy.descriptors) {
    (void)storage::LockableFile(std::move(unwanted)).release({});
  }
  return inherited;
}

}  // namespace

void carry_replies(Server& server, EventLoop& loop, const std::filesystem::path& state_directory,
                   const std::shared_ptr<Logger>& log) {
  const auto file = std::make_shared<storage::ReplyFile>(state_directory, log);
  const storage::ReplyFile::Earlier earlier = file->open();
  const RestoredReplies replies = server.record_replies(
      earlier.records(), [file, &loop](std::size_t slot, std::span<const std::byte> record) {
        // The loop must not wait for a disk. It answers such a call only to say that it did not
        // run.
        if (!loop.on_owner_thread()) {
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

void inherit_clients(server::FileService& service, server::DescriptorStore& descriptors,
                     const std::filesystem::path& state_directory, Logger& log) {
  const storage::HandoverFile file(state_directory);
  const Result<server::Inherited> taken = take_legacy(service, descriptors, file);
  if (taken) {
    const auto count = [](std::size_t number) { return static_cast<std::int64_t>(number); };
    log.write(
        {LogLevel::info,
         "clients_restored",
         fmt::format("took over the last server's NFSv4 state; clients: {}, opens: {}, locked "
                     "files: {}, of which {} were never unlocked",
                     taken->clients, taken->opens, taken->locked_files, taken->never_unlocked),
         {{"clients", count(taken->clients)},
          {"opens", count(taken->opens)},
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

void bequeath_clients(server::FileService& service, const std::filesystem::path& state_directory,
                      Logger& log) {
  server::Legacy legacy = service.bequeath();
  if (legacy.state.empty()) {
    return;
  }
  const storage::HandoverFile file(state_directory);
  const Result<void> put = file.put({.state = std::move(legacy.state)});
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
