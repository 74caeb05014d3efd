// The files of the state directory: their bytes, and what becomes of one that cannot be trusted.

#include <lmdb.h>

#include "../vfs/fixture.hpp"
#include "server/fh/handle_index.hpp"
#include "server/restart/drc_file.hpp"
#include "server/restart/durable_file.hpp"
#include "server/restart/handover_file.hpp"
#include "server/restart/state_directory.hpp"
#include "server/vfs/bytes.hpp"
#include "testing/failing_call.hpp"

namespace rpcrdma::storage {
namespace {

using namespace std::literals;

class StateFiles : public testing::Test {
 protected:
  void put(const char* name, std::string_view bytes) const {
    std::ofstream(directory_ / name) << bytes;
  }

  std::string get(const char* name) const {
    std::ifstream file(directory_ / name);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  static std::span<const std::byte> bytes_of(std::string_view text) {
    return std::as_bytes(std::span(text));
  }

  static std::string block_of(std::string text) {
    text.resize(512);
    return text;
  }

  /// The message of the one record of that event since the last call.
  std::string logged(const char* event) {
    const auto records =
        std::exchange(log_, std::make_shared<test::RecordingLogger>())->records(event);
    return records.size() == 1 ? records[0].message : std::to_string(records.size()) + " records";
  }

  test::ScratchDirectory scratch_;
  fs::path directory_ = scratch_.path();
  std::shared_ptr<test::RecordingLogger> log_ = std::make_shared<test::RecordingLogger>();
};

// The digests here were worked out from the formats with another implementation of BLAKE2b.
constexpr std::string_view kFirstKey =
    "rpcrdma-key 1 0707070707070707070707070707070707070707070707070707070707070707 "
    "c8d864e9dbce9c0d\n";
constexpr std::string_view kFirstHandover =
    "rpcrdma-handover 1 boot\n"
    "\0\0\0\0\0\0\x03\xe8\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x02held\x60\x3f\x2e\x14\xf2\x2e\xa0\x94"sv;

TEST_F(StateFiles, ADirectoryOfTheFirstReleaseOpensUnchangedAndItsHandlesHold) {
  put("format", "rpcrdma-state 1\n");
  put("key", kFirstKey);
  const auto opened = StateDirectory::open(directory_);
  ASSERT_TRUE(opened) << opened.error().message;
  const auto handle =
      HandleCodec(opened->key)
          .decode(bytes_of(
              "\x01\x01\x01\x00\x09\x7e\x98\xd5\x8b\x2d\x52\x7f"
              "abcdefgh\x1f\x08\x19\x32\x52\x98\x4b\xff\x83\x98\xf1\x55\xd4\xce\x0d\x61"sv));
  ASSERT_TRUE(handle);
  EXPECT_EQ(handle->export_id, digest("fsid 17"));
  EXPECT_EQ(handle->file, (FileId{HandleKind::kernel, 1, "abcdefgh"}));
  EXPECT_EQ(get("format"), "rpcrdma-state 1\n");
  EXPECT_EQ(get("key"), kFirstKey);
}

// LMDB's own pages differ from machine to machine, so only the keys and values are fixed.
TEST_F(StateFiles, AnIndexOfTheFirstReleaseOpens) {
  MDB_env* environment = nullptr;
  MDB_txn* transaction = nullptr;
  MDB_dbi table = 0;
  ASSERT_EQ(mdb_env_create(&environment), 0);
  ASSERT_EQ(mdb_env_open(environment, (directory_ / "index").c_str(), MDB_NOSUBDIR, 0600), 0);
  ASSERT_EQ(mdb_txn_begin(environment, nullptr, 0, &transaction), 0);
  ASSERT_EQ(mdb_dbi_open(transaction, nullptr, 0, &table), 0);
  for (auto [key, value] : {std::pair("format"s, "rpcrdma-index 1"s),
                            std::pair("\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\2"s,
                                      "\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0\4\0\0\0\0\0\0\0\5\4name"s)}) {
    MDB_val stored_key{key.size(), key.data()};
    MDB_val stored_value{value.size(), value.data()};
    ASSERT_EQ(mdb_put(transaction, table, &stored_key, &stored_value, 0), 0);
  }
  ASSERT_EQ(mdb_txn_commit(transaction), 0);
  mdb_env_close(environment);

  const auto index = HandleIndex::open(directory_ / "index");
  ASSERT_TRUE(index) << index.error().message;
  EXPECT_EQ(*(*index)->get({1, 2}), (IndexRecord{3, 4, {{5, "name"}}}));
}

TEST_F(StateFiles, AnIndexValueThatCouldLeadOutOfItsExportIsDamaged) {
  for (const std::string& name : {".."s, "."s, "../name"s, "/name"s, "..\0name"s, ""s}) {
    EXPECT_FALSE(decode_index_record(encode(IndexRecord{3, 4, {{5, name}}}))) << name;
    EXPECT_FALSE(decode_submount_point(encode(SubmountPoint{.name = name}))) << name;
  }
  SubmountPoint submount_point{1, {.bytes = std::string(FileId::kMaxSizeInSubmount, 'x')}, "name"};
  EXPECT_TRUE(decode_submount_point(encode(submount_point)));
  submount_point.directory.bytes += "no handle has room for this";
  EXPECT_FALSE(decode_submount_point(encode(submount_point)));
}

TEST_F(StateFiles, RepliesOfVersion1NeverChange) {
  DrcFile first(directory_, log_, "boot");
  EXPECT_TRUE(first.open().records().empty());
  first.write(1, bytes_of("a longer record"));
  first.write(1, bytes_of("record"));
  EXPECT_EQ(get("replies"),
            block_of("rpcrdma-replies 1 boot\n") + block_of("") + block_of("record"));
  EXPECT_EQ(fs::status(first.path()).permissions(), fs::perms(0600));

  const DrcFile::Earlier earlier = DrcFile(directory_, log_, "boot").open();
  ASSERT_EQ(earlier.records().size(), 2U);
  EXPECT_TRUE(earlier.records()[0].empty());
  EXPECT_EQ(as_text(earlier.records()[1]), block_of("record"));
  EXPECT_EQ(log_->transcript(), "");
}

TEST_F(StateFiles, RepliesInStripesOverrideThoseOfAFileThatHadNone) {
  std::string whole = block_of("rpcrdma-replies 1 boot\n");
  for (int slot = 0; slot < 100; ++slot) {
    whole += block_of("old " + std::to_string(slot));
  }
  put("replies", whole);
  DrcFile first(directory_, log_, "boot");
  EXPECT_EQ(first.open().blocks, whole);
  for (std::size_t slot = 0; slot < 200; slot += 2) {
    first.write(slot, bytes_of("new " + std::to_string(slot)));
  }
  EXPECT_EQ(get("replies.1").substr(4096 + 512, 512), block_of("new 8"));

  const DrcFile::Earlier earlier = DrcFile(directory_, log_, "boot").open();
  const auto records = earlier.records();
  ASSERT_EQ(records.size(), 199U);
  for (std::size_t slot = 0; slot < records.size(); ++slot) {
    const std::string text = (slot % 2 == 0 ? "new " : "old ") + std::to_string(slot);
    EXPECT_EQ(as_text(records[slot]), slot % 2 == 1 && slot >= 100 ? "" : block_of(text));
  }
  EXPECT_EQ(log_->transcript(), "");
  EXPECT_TRUE(DrcFile(directory_, log_, "next").open().records().empty());
  EXPECT_TRUE(DrcFile(directory_, log_, "next").open().records().empty());
  EXPECT_EQ(log_->records("handover_ignored").size(), 1U);
}

TEST_F(StateFiles, RepliesThatCannotBeTrustedAreLoggedAndReplaced) {
  for (const auto& [line, said] : {std::pair("rpcrdma-replies 1 other\n", "earlier boot"),
                                   std::pair("rpcrdma-replies 2 boot\n", "later release"),
                                   std::pair("rpcrdma-rep\n", "damaged")}) {
    put("replies", block_of(line) + block_of("record"));
    EXPECT_TRUE(DrcFile(directory_, log_, "boot").open().records().empty());
    EXPECT_NE(logged("handover_ignored").find(said), std::string::npos) << said;
    EXPECT_EQ(get("replies"), block_of("rpcrdma-replies 1 boot\n"));
  }
}

TEST_F(StateFiles, RepliesThatCannotBeKeptAreLoggedOnce) {
  DrcFile bounded(directory_, log_);
  bounded.open();
  bounded.write(DrcFile::kMaxSlots, bytes_of("record"));
  bounded.write(0, bytes_of(std::string(513, 'x')));
  EXPECT_EQ(get("replies").size(), 512U);
  EXPECT_NE(logged("handover_failed").find("no room"), std::string::npos);

  fs::remove(bounded.path());
  fs::create_directory(bounded.path());
  DrcFile blocked(directory_, log_);
  blocked.open();
  blocked.write(0, bytes_of("record"));
  EXPECT_NE(logged("handover_failed").find("exists"), std::string::npos);
}

TEST_F(StateFiles, AHandoverOfVersion1NeverChangesAndIsTakenOnce) {
  const HandoverFile file(directory_, "boot");
  const Handover handover{7, 2, {std::byte{'h'}, std::byte{'e'}, std::byte{'l'}, std::byte{'d'}}};
  ASSERT_TRUE(file.put(handover, 1000s));
  EXPECT_EQ(get("handover"), kFirstHandover);
  EXPECT_EQ(*file.take(1120s), handover);
  EXPECT_EQ(file.take(1120s).error().number, ENOENT);
}

TEST_F(StateFiles, AHandoverThatCannotBeTrustedIsRemoved) {
  const auto refusal = [&](std::string_view bytes, std::chrono::seconds now, const char* boot) {
    put("handover", bytes);
    const auto taken = HandoverFile(directory_, boot).take(now);
    EXPECT_FALSE(fs::exists(directory_ / "handover"));
    return taken ? "" : taken.error().message;
  };
  EXPECT_EQ(refusal(kFirstHandover, 1121s, "boot"), "is over 120 s old");
  EXPECT_EQ(refusal(kFirstHandover, 999s, "boot"), "is over 120 s old");
  EXPECT_EQ(refusal(kFirstHandover, 1000s, "next"), "is from another machine, or an earlier boot");
  EXPECT_EQ(refusal("rpcrdma-handover 2\n", 1000s, "boot"), "is from a later release");
  for (std::size_t location = 0; location < kFirstHandover.size(); ++location) {
    std::string damaged(kFirstHandover);
    damaged[location] ^= 1;
    EXPECT_NE(refusal(damaged, 1000s, "boot"), "") << location;
    EXPECT_NE(refusal(kFirstHandover.substr(0, location), 1000s, "boot"), "") << location;
  }
}

TEST_F(StateFiles, AHandoverThatCannotBeWrittenLeavesNothing) {
  for (const char* function : {"write", "rename"}) {
    const test::FailingCall failing(function, ENOSPC);
    EXPECT_EQ(HandoverFile(directory_, "boot").put({}, 1000s).error().number, ENOSPC) << function;
    EXPECT_TRUE(fs::is_empty(directory_)) << function;
  }
}

TEST_F(StateFiles, AFileThatCannotBeReplacedStaysWhole) {
  put("record", "old");
  const UniqueFd directory(::open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (const char* function : {"write", "fsync", "renameat"}) {
    const test::FailingCall failing(function, EIO);
    EXPECT_EQ(errno_of(replace_file(directory.get(), "record", "new")), EIO) << function;
    EXPECT_EQ(get("record"), "old") << function;
  }
  ASSERT_TRUE(replace_file(directory.get(), "record", "new"));
  EXPECT_EQ(get("record"), "new");
}

TEST_F(StateFiles, AFirstStartThatFailsAnywhereDoesNotSpoilTheNext) {
  const ExportTable table =
      parse_exports(directory_.string() + "/top 192.0.2.1(rw)", "exports").table;
  fs::create_directory(directory_ / "top");
  std::string_view victim = "none yet";
  for (std::size_t spared = 0; !victim.empty(); ++spared) {
    fs::remove_all(directory_ / "state");
    {
      const test::FailingCall failing(spared, EIO);
      const auto opened = FileStore::open(table, {directory_ / "state", log_, true});
      victim = failing.victim();
      EXPECT_TRUE(opened || opened.error().number == EIO)
          << victim << ": " << opened.error().message;
    }
    const auto store = FileStore::open(table, {directory_ / "state", log_, true});
    ASSERT_TRUE(store) << victim << ": " << store.error().message;
    EXPECT_EQ(errno_of((*store)->mount(user(::geteuid()), (directory_ / "top").string())), 0)
        << victim;
  }
}

}  // namespace
}  // namespace rpcrdma::storage
