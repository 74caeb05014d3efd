#include "succession.hpp"

#include <fmt/core.h>

#include "storage/reply_file.hpp"

namespace rpcrdma::rpcrdmad {

void carry_replies(Server& server, EventLoop& loop, const std::filesystem::path& state_folder,
                   const std::shared_ptr<Logger>& log) {
  const auto file = std::make_shared<storage::ReplyFile>(state_folder, log);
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

}  // namespace rpcrdma::rpcrdmad
