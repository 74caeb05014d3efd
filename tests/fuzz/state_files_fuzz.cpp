// The files of the state directory. An input's first byte picks the format, and its second says
// whether the harness adds the checksum that a mutation would spoil.

#include <fcntl.h>
#include <fmt/core.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "fuzz/rig/fuzz.hpp"
#include "lib/rpc/drc/drc_journal.hpp"
#include "lib/rpc/drc/drc_record.hpp"
#include "nfs/v4/contents.hpp"
#include "server/exports/export_history.hpp"
#include "server/fh/index_format.hpp"
#include "server/restart/drc_file.hpp"
#include "server/restart/handover_file.hpp"
#include "server/restart/state_directory.hpp"
#include "server/service/file_service.hpp"
#include "server/v4/recovery/client_records.hpp"
#include "server/v4/recovery/slot_journal.hpp"
#include "server/v4/recovery/snapshot.hpp"
#include "server/v4/state/transitions.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;
namespace snapshot = server::v4::snapshot;
namespace state = server::v4::state;
namespace wire = nfs::v4;

constexpr TimePoint kNow{100h};
constexpr std::size_t kChecksumSize = 8;

struct NoLog final : Logger {
  void write(LogRecord /*record*/) override {}
};

fs::path empty_directory() {
  fs::path directory = fs::path(kScratchDirectory) / "state";
  fs::remove_all(directory);
  fs::create_directories(directory / "clients");
  return directory;
}

void put(const fs::path& file, std::string_view bytes) { std::ofstream(file) << bytes; }

std::string get(const fs::path& file) {
  return *storage::read_whole_file(AT_FDCWD, file.c_str(), std::size_t{1} << 24);
}

std::string with_digest(std::string_view body, bool seals) {
  std::string bytes(body);
  if (seals) {
    storage::append_u64(bytes, storage::digest(body));
  }
  return bytes;
}

Bytes without_checksum(Bytes bytes) { return bytes.first(bytes.size() - kChecksumSize); }

void try_key(Input input, bool seals) {
  const fs::path directory = empty_directory();
  const std::string_view format = input.text();
  std::string key(input.text());
  key += seals ? fmt::format(" {:016x}\n", storage::digest(key)) : "";
  put(directory / "format", format);
  put(directory / "key", key);
  const auto opened = storage::StateDirectory::open(directory);
  require(get(directory / "format") == format && get(directory / "key") == key,
          "neither file is ever replaced");
  for (std::size_t index = 0; opened && index < opened->key.size(); ++index) {
    require(key.substr(14 + 2 * index, 2) == fmt::format("{:02x}", opened->key.at(index)),
            "the key is the one in the file");
  }
}

void try_replies(Input input, bool seals) {
  const fs::path directory = empty_directory();
  std::string bytes(input.text());
  while (!input.empty()) {
    bytes.resize((bytes.size() / storage::DrcFile::kBlockSize + 1) * storage::DrcFile::kBlockSize);
    const Bytes record = input.piece();
    bytes += text_of(record);
    if (seals) {
      storage::append_u64(bytes, rpc::crc64_of(record));
    }
  }
  put(directory / "replies", bytes);
  const auto earlier = storage::DrcFile(directory, std::make_shared<NoLog>(), "boot").open();
  require(earlier.blocks.empty() || bytes.starts_with("rpcrdma-replies 1 boot\n"),
          "only this boot's replies are used");

  rpc::Drc cache({.entries = 4, .most_per_connection = 3, .safe_per_connection = 1});
  rpc::DrcJournal journal([](std::size_t /*slot*/, Bytes record) {
    require(rpc::decode_record(record).has_value(), "a restored reply can be recorded again");
  });
  const auto records = earlier.records();
  const RestoredReplies counts = journal.restore(records, cache, kNow);
  require(counts.restored + counts.expired + counts.unreadable <= records.size(),
          "no record counts twice");
  for (const Bytes stored : records) {
    const auto record = rpc::decode_record(stored);
    if (const auto reply = record ? cache.begin(record->key, {1}, kNow).reply : std::nullopt) {
      std::vector<std::byte> sent(reply->size());
      require(reply->copy_to(sent) == sent.size(), "a reply has the size that it claims");
      journal.record(0, record->key, *reply, 1, kNow);
    }
  }
}

void try_handover(Input input, bool seals) {
  const storage::HandoverFile file(empty_directory(), "boot");
  put(file.path(), with_digest(text_of(input.rest()), seals));
  const auto taken = file.take(1000s);
  require(!fs::exists(file.path()), "a hand-over is taken once");
  if (taken) {
    require(taken->descriptors <= storage::HandoverFile::kMaxDescriptors &&
                file.put(*taken, 1000s) && *file.take(1000s) == *taken,
            "a hand-over survives a round trip");
  }
}

void try_client_record(Input input, bool seals) {
  const fs::path directory = empty_directory();
  put(directory / "clients/server", input.text());
  const std::string_view body = input.text();
  XdrReader reader(bytes_of(body.substr(body.find('\n') + 1)));
  const std::string name = fmt::format("{:016x}", storage::digest(reader.get_string(4096)));
  put(directory / "clients" / name, with_digest(body, seals));

  server::v4::RecordDirectory records(directory, std::make_shared<NoLog>());
  const std::string server = records.load_server_name();
  require(server.size() == 32 && records.load_server_name() == server, "a server keeps its name");
  const state::Records found = records.load();
  require(found.size() == 1 && records.load() == found,
          "a record stands for one client, even if it is damaged");
  state::Tables tables;
  state::begin_grace(tables, found, kNow);
  state::expire_state(tables, kNow + 1h);
}

void try_history(Input input, bool seals) {
  const fs::path directory = empty_directory();
  const std::string bytes = with_digest(text_of(input.rest()), seals);
  put(directory / "exports", bytes);
  storage::ExportHistory history;
  if (!history.load(directory)) {
    require(get(directory / "exports") == bytes, "a damaged history is never replaced");
    return;
  }
  history.remember({{"/new", {.fsid = "7"}}}, nullptr);
  require(static_cast<bool>(storage::ExportHistory().load(directory)), "it can be added to");
}

void try_slots(Input input, bool seals) {
  constexpr std::size_t kBlockSize = storage::DrcFile::kSessionSlots.block_size;
  const fs::path directory = empty_directory();
  std::string bytes = fmt::format("rpcrdma-slots 1 {}\n", storage::this_boot());
  while (!input.empty()) {
    bytes.resize((bytes.size() / kBlockSize + 1) * kBlockSize);
    bytes += with_digest(text_of(input.piece()), seals);
  }
  put(directory / "slots", bytes);
  const wire::SequenceSlot use{{1, 1}, 1};
  server::v4::SlotJournal(directory, nullptr).record(use, 7, nfs::encode(nfs::Status::ok));
  const server::v4::SlotJournal next(directory, nullptr);
  require(next.lookup(use, 7).has_value(), "a new reply is found, whatever was there");
}

void try_index_value(Input input, bool /*seals*/) {
  const std::string_view bytes = text_of(input.rest());
  const auto require_one_step = [](const std::string& name) {
    require(fs::path(name.c_str()).filename() == name && !name.empty() && name != "..",
            "a stored name leads one step down");
  };
  if (const auto record = storage::decode_index_record(bytes)) {
    require(encode(*record) == bytes, "a record survives a round trip");
    for (const storage::Location& location : record->locations) {
      require_one_step(location.name);
    }
  }
  if (const auto submount_point = storage::decode_submount_point(bytes)) {
    require(encode(*submount_point).substr(9) == bytes.substr(9),
            "a junction survives a round trip");
    require_one_step(submount_point->name);
    (void)storage::HandleCodec({}).encode(1, submount_point->directory, submount_point->above);
  }
}

/// Opens a file and asks for a lock on it, as each kind of state must allow.
void open_and_lock(state::Tables& tables, wire::ClientId id, const std::string& file,
                   std::uint64_t offset) {
  const auto opened = state::open(tables, {.owner = {id, "opener"}, .access = 3, .file = file});
  const auto request =
      opened ? state::begin_lock(tables, id, file,
                                 {wire::LockType::writew, false, offset, 4, true, *opened})
             : opened.error();
  if (request && state::check_lock(tables, *request).status == nfs::Status::ok) {
    (void)state::grant_lock(tables, *request);
  }
}

wire::ClientId join(state::Tables& tables, const std::string& name, std::uint64_t fresh) {
  const state::SessionCaller origin{0, *Address::parse("192.0.2.1", 700), 1, 2, kNow};
  const auto known = state::exchange_id(tables, origin, {.co_ownerid = name}, fresh);
  const wire::ChannelAttrs limits{0, 4096, 4096, 4096, 8, 2};
  state::create_session(tables, origin, {known.clientid, known.sequenceid, 0, limits, limits},
                        {fresh, fresh});
  state::complete_reclaim(tables, known.clientid, kNow);
  return known.clientid;
}

void use_restored(state::Tables& tables, const snapshot::Snapshot& stored) {
  for (const snapshot::Client& client : stored.clients) {
    for (const snapshot::Session& session : client.sessions) {
      const auto taken = state::acquire_slot(tables, {.arguments = {{session.id, 1}}, .now = kNow});
      if (taken.kind == state::SequenceOutcome::Kind::fresh) {
        (void)state::release_slot(*taken.slot_ref, std::nullopt, kNow);
      }
    }
    for (const snapshot::File& file : stored.files) {
      open_and_lock(tables, client.id, file.handle, 2);
    }
    for (const snapshot::Locks& locks : client.locks) {
      state::free_state(tables, client.id,
                        {0, {locks.number, static_cast<std::uint32_t>(client.id)}});
    }
  }
  join(tables, "one", 0x5151'5151'5151);
  (void)state::report(tables, kNow);
}

void try_snapshot(Input input, bool /*seals*/) {
  const auto stored = snapshot::parse(input.rest());
  state::Tables tables;
  state::begin_grace(tables, {{"late", {0, state::kLocks, 90}}}, kNow);
  if (stored && snapshot::restore(tables, *stored, kNow)) {
    state::Tables next;
    require(static_cast<bool>(snapshot::restore(next, snapshot::take(tables, kNow), kNow)),
            "what was restored can be saved again");
    use_restored(tables, *stored);
  }
  state::expire_state(tables, kNow + 2h);
  require(tables.clients.empty() && tables.hosts.empty() && tables.sessions.empty() &&
              tables.files.empty() &&
              tables.bytes + tables.lock_owners + tables.slots + tables.delegations == 0,
          "nothing is left once every lease has run out");
}

/// The same bytes, for a whole service. No handle in them is its own, so the locks are revoked.
void try_restore_state(Input input, bool /*seals*/) {
  const Bytes bytes = input.rest();
  if (!snapshot::parse(bytes)) {
    return;
  }
  server::FileService service(*storage::FileStore::open({}, {empty_directory()}), {});
  server::HandoverState saved_state{{bytes.begin(), bytes.end()}};
  (void)service.restore_state(saved_state);
  require(service.drain(1min), "no worker is stuck");
  const server::HandoverState next = service.save_state();
  require(next.state.empty() || snapshot::parse(next.state),
          "what was restored can be saved again");
}

Buffer sample_snapshot() {
  state::Tables tables;
  open_and_lock(tables, join(tables, "one", 1), "file", 0);
  open_and_lock(tables, 1, "other", 0);
  open_and_lock(tables, join(tables, "two", 2), "file", 8);
  open_and_lock(tables, 2, "file", 0);
  state::add_delegation(tables, tables.clients.at(1), ++tables.last_state,
                        {.file = "delegated", .writes = true}, {});
  const auto call = state::acquire_slot(tables, {.arguments = {{{1, 1}, 1}}, .now = kNow});
  (void)state::release_slot(call.slot_ref.value(), nfs::encode(wire::Read::Results{}), kNow);
  snapshot::Snapshot taken = snapshot::take(tables, kNow);
  taken.awaited = {{"late"}};
  return nfs::encode(taken).stream;
}

enum Format : std::uint8_t {
  kKey,
  kReplies,
  kHandover,
  kRecord,
  kIndex,
  kSnapshot,
  kRestoreState,
  kHistory,
  kSlots
};
constexpr std::array kTrials{try_key,           try_replies,     try_handover,
                             try_client_record, try_index_value, try_snapshot,
                             try_restore_state, try_history,     try_slots};

Seed start(Format format) { return Seed().u8(format).flag(true); }

Seed replies_seed() {
  Seed seed = start(kReplies).text("rpcrdma-replies 1 boot\n");
  for (std::uint32_t number = 0; number < 6; ++number) {
    const Address host = *Address::parse(number % 2 == 0 ? "192.0.2.1" : "2001:db8::1", 0);
    const Buffer record = rpc::encode_record({number,
                                              kNow - 1s,
                                              number / 4,
                                              {.xid = number, .host = host},
                                              nfs::encode(wire::Read::Results{})});
    seed.piece(without_checksum(record.bytes()));
  }
  return seed;
}

}  // namespace

std::vector<Seed> make_seeds() {
  const fs::path directory = empty_directory();
  require(storage::StateDirectory::open(directory) &&
              storage::HandoverFile(directory, "boot").put({7, 2, {std::byte{1}}}, 990s),
          "a state directory can be made");
  server::v4::RecordDirectory records(directory, nullptr);
  records.load_server_name();
  require(records.save({{"one", state::Record{0, state::kLocks, 90}}}), "a record can be saved");
  storage::ExportHistory history;
  require(static_cast<bool>(history.load(directory)), "no history is an empty one");
  history.remember({{"/a", {.fsid = "1", .placement = {1, 2, "/", "boot"}}}}, nullptr);
  server::v4::SlotJournal(directory, nullptr).record({{1, 1}, 1}, 7, nfs::encode(nfs::Status::ok));
  std::string slot = get(directory / "slots").substr(storage::DrcFile::kSessionSlots.block_size);
  slot.resize(slot.find_last_not_of('\0') + 1);
  const std::string key = get(directory / "key");
  const std::string record =
      get(directory / fmt::format("clients/{:016x}", storage::digest("one")));
  return {
      start(kKey).text(get(directory / "format")).text(key.substr(0, key.rfind(' '))),
      replies_seed(),
      start(kHandover).bytes(without_checksum(bytes_of(get(directory / "handover")))),
      start(kRecord)
          .text(get(directory / "clients/server"))
          .piece(without_checksum(bytes_of(record))),
      start(kIndex).bytes(bytes_of(encode(storage::IndexRecord{1, 2, {{3, "a"}, {4, "name"}}}))),
      start(kIndex).bytes(
          bytes_of(encode(storage::SubmountPoint{1, {.bytes = "directory"}, "name"}))),
      start(kSnapshot).bytes(sample_snapshot().bytes()),
      start(kRestoreState).bytes(sample_snapshot().bytes()),
      start(kHistory).bytes(without_checksum(bytes_of(get(directory / "exports")))),
      start(kSlots).piece(without_checksum(bytes_of(slot)))};
}

void run(Input input) {
  const auto trial = input.pick(kTrials);
  const bool seals = input.flag();
  trial(input, seals);
}

}  // namespace rpcrdma::fuzz
