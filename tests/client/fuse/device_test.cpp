// The protocol of /dev/fuse, with no handlers.

#include <gtest/gtest.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <set>
#include "../fakes/test_journal.hpp"
#include "client/fuse/device/attachment.hpp"
#include "client/fuse/device/kernel_request.hpp"
#include "client/fuse/device/replies.hpp"
#include "client/fuse/inbox.hpp"
#include "fake_fuse_device.hpp"

namespace rpcrdma::mount {
namespace {

using namespace std::literals;

std::string request_bytes(std::uint32_t opcode, const std::string& body) {
  const auto size = static_cast<std::uint32_t>(sizeof(fuse_in_header) + body.size());
  return bytes_of(fuse_in_header{.len = size, .opcode = opcode, .nodeid = 7}) + body;
}

std::optional<KernelRequest> parse_request(const std::string& bytes) {
  return KernelRequest::parse(std::as_bytes(std::span(bytes)));
}

TEST(KernelRequests, AreCutIntoTheirParts) {
  const std::string rename =
      request_bytes(FUSE_RENAME, bytes_of(fuse_rename_in{9}) + "old\0new\0"s);
  const auto request = parse_request(rename);
  ASSERT_TRUE(request);
  EXPECT_EQ(request->name, "old");
  EXPECT_EQ(request->second_name, "new");
  EXPECT_EQ(request->arguments<fuse_rename2_in>().newdir, 9U);
  EXPECT_EQ(request->arguments<fuse_rename2_in>().flags, 0U);
}

TEST(KernelRequests, MustBeWhole) {
  const std::array<std::pair<std::uint32_t, std::string>, 4> whole{
      {{FUSE_SYMLINK, "name\0target\0"s},
       {FUSE_WRITE, bytes_of(fuse_write_in{.size = 4}) + "data"},
       {FUSE_SETXATTR, bytes_of(std::array{2U, 0U}) + "user.a\0xy"s},
       {FUSE_BATCH_FORGET, bytes_of(fuse_batch_forget_in{1}) + bytes_of(fuse_forget_one{})}}};
  for (const auto& [opcode, body] : whole) {
    EXPECT_TRUE(parse_request(request_bytes(opcode, body))) << opcode;
    EXPECT_FALSE(parse_request(request_bytes(opcode, body) + 'x')) << opcode;
    for (std::size_t size = 0; size < body.size(); ++size) {
      EXPECT_FALSE(parse_request(request_bytes(opcode, body.substr(0, size)))) << opcode;
    }
  }
}

TEST(KernelRequests, BothKindsOfForgetGiveAList) {
  const std::string one = request_bytes(FUSE_FORGET, bytes_of(fuse_forget_in{3}));
  EXPECT_EQ(bytes_of(parse_request(one)->forgets().at(0)), bytes_of(fuse_forget_one{7, 3}));
  const std::array<fuse_forget_one, 2> items{{{4, 5}, {6, 1}}};
  const std::string two =
      request_bytes(FUSE_BATCH_FORGET, bytes_of(fuse_batch_forget_in{2}) + bytes_of(items));
  EXPECT_EQ(bytes_of(parse_request(two)->forgets().at(1)), bytes_of(items[1]));
}

/// Answers FuseChannel::is_awaited() as the kernel does.
struct AwaitingChannel final : FuseChannel {
  int write(std::span<const iovec> parts) override {
    const auto* const header = static_cast<const fuse_out_header*>(parts.front().iov_base);
    return awaited.contains(header->unique - 1) ? EINVAL : ENOENT;
  }

  std::set<std::uint64_t> awaited;
};

std::size_t read_a_write(Inbox& inbox, std::uint64_t unique, std::uint32_t size,
                         std::size_t index = 0) {
  std::string bytes = request_bytes(FUSE_WRITE, bytes_of(fuse_write_in{.size = size}) +
                                                    std::string(size, static_cast<char>(unique)));
  bytes.replace(offsetof(fuse_in_header, unique), sizeof unique, bytes_of(unique));
  scatter(bytes, inbox.place(index));
  return bytes.size();
}

TEST(Inbox, ASuccessorFindsEachUnansweredRequestOnce) {
  client::TestJournal first;
  Inbox inbox(first.journal);
  AwaitingChannel channel;
  const auto answered = inbox.take(channel, read_a_write(inbox, 2, 10));
  const auto whole_buffer = inbox.take(channel, read_a_write(inbox, 4, 1 << 20));
  const auto small = inbox.take(channel, read_a_write(inbox, 6, 10));
  read_a_write(inbox, 10, 7);  // The process dies as two threads return from read(2).
  read_a_write(inbox, 8, 5000, 1);
  channel.awaited = {4, 6, 8, 10};

  client::TestJournal next(first.snapshot());
  std::vector<std::pair<std::uint64_t, std::ptrdiff_t>> found;
  for (const Inbox::Item& item : Inbox(next.journal).inherit(channel)) {
    const std::uint64_t unique = item.request.header.unique;
    found.emplace_back(unique,
                       std::ranges::count(item.data.bytes(), static_cast<std::byte>(unique)));
  }
  EXPECT_EQ(found, (decltype(found){{4, 1 << 20}, {6, 10}, {8, 5000}, {10, 7}}));
}

TEST(Inbox, SuccessiveWritesMakeOneRunWithNoCopy) {
  constexpr std::uint32_t kSize = 128 << 10;
  client::TestJournal first;
  Inbox inbox(first.journal);
  AwaitingChannel channel;
  client::ExtentMap queued;
  std::vector<const std::byte*> places;
  const auto writer = std::make_shared<const client::Caller>();
  for (std::uint64_t index = 0; index < 9; ++index) {
    Buffer data = inbox.take(channel, read_a_write(inbox, 2 * index, kSize)).value().data;
    places.push_back(data.data());
    client::Extent extent{index * kSize, std::move(data), writer};
    extent.origin.journal = &first.journal;
    queued.overwrite(std::move(extent));
  }
  const auto never = [](nfs::ByteRange) { return false; };
  EXPECT_EQ(queued.take_run(1 << 20, never).value().data.size(), kSize);
  const client::Extent run = queued.take_run(1 << 20, never).value();
  EXPECT_EQ(run.data.data(), places[1]);
  EXPECT_EQ(std::ranges::count(run.data.bytes().last(kSize), std::byte{16}), kSize);
  EXPECT_EQ(run.data.size(), 8 * kSize);
}

TEST(Inbox, ASuccessorFindsAWriteThatIsInTheSlabInWholeOrInPart) {
  for (const std::uint32_t size : {1U, 30'000U, 1'020'000U}) {
    client::TestJournal first;
    Inbox inbox(first.journal);
    AwaitingChannel channel;
    for (const std::uint64_t unique : {2U, 4U}) {
      ASSERT_TRUE(inbox.take(channel, read_a_write(inbox, unique, 50'000)));
    }
    read_a_write(inbox, 6, size);
    channel.awaited = {6};
    client::TestJournal next(first.snapshot());
    const std::vector<Inbox::Item> items = Inbox(next.journal).inherit(channel);
    ASSERT_EQ(items.size(), 1U);
    EXPECT_EQ(std::ranges::count(items[0].data.bytes(), std::byte{6}), size);
  }
}

TEST(FuseReplies, AListingHoldsOnlyWholeEntries) {
  DirectoryReply reply(2 * 160);
  reply.add("12345678", {.nodeid = 5, .attr = {.mode = S_IFDIR}, .entry_timeout = 1500ms}, 44);
  ASSERT_EQ(reply.bytes().size(), 160U);
  EXPECT_TRUE(reply.has_room_for("12345678"));
  EXPECT_FALSE(reply.has_room_for("123456789"));
  const auto entry = load_struct<fuse_entry_out>(reply.bytes());
  EXPECT_EQ(entry.nodeid, 5U);
  EXPECT_EQ(entry.entry_valid, 1U);
  EXPECT_EQ(entry.entry_valid_nsec, 500'000'000U);
  EXPECT_EQ(load_struct<std::uint64_t>(reply.bytes().subspan(sizeof entry + 8)), 44U);
}

TEST(FuseReplies, InitTakesOnlyWhatIsOffered) {
  const InitWishes wishes{FUSE_ASYNC_READ | FUSE_POSIX_ACL | kInitHasSyncfs, 1 << 20, 128};
  InitIn offer{7, 31, 4096, FUSE_ASYNC_READ | FUSE_WRITEBACK_CACHE, ~0U};
  EXPECT_EQ(answer_init(offer, wishes)->flags, std::uint32_t{FUSE_ASYNC_READ});
  EXPECT_EQ(answer_init(offer, wishes)->flags2, 0U) << "there is no upper half without INIT_EXT";
  offer.flags |= kInitExt;
  EXPECT_EQ(answer_init(offer, wishes)->flags2, kInitHasSyncfs >> 32);
  offer.minor_version = kOldestFuseMinorVersion - 1;
  EXPECT_FALSE(answer_init(offer, wishes));
}

TEST(Fusermount, TakesASourceAsOneOption) {
  EXPECT_EQ(fusermount_options({"nas:/a,suid\\", "/mnt", MS_RDONLY | MS_NOSUID, {"max_read=9"}}),
            "ro,nosuid,max_read=9,subtype=rpcrdma,fsname=nas:/a\\,suid\\\\");
}

}  // namespace
}  // namespace rpcrdma::mount
