#include "server/v4/recovery/client_records.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "server/restart/durable_file.hpp"
#include "server/vfs/bytes.hpp"
#include "server/vfs/inode.hpp"
#include "support/errors.hpp"

namespace rpcrdma::server::v4 {
namespace {

constexpr std::string_view kServerPrefix = "rpcrdma-server 1 ";
constexpr std::size_t kServerNameSize = 32;
constexpr std::string_view kRecordPrefix = "rpcrdma-client 2\n";
constexpr std::string_view kFirstRecordPrefix = "rpcrdma-client 1\n";
constexpr std::size_t kRecordNameSize = 16;
constexpr std::size_t kDigestSize = 8;
constexpr std::size_t kMaxRecordSize = 4096;

struct StoredRecord {
  std::string owner;
  state::Record record;

  static void fields(auto& self, auto& wire) {
    wire.text(self.owner, wire::kMaxOpaque);
    wire(self.record);
  }
};

struct FirstStoredRecord : StoredRecord {
  static void fields(auto& self, auto& wire) {
    wire.text(self.owner, wire::kMaxOpaque);
    wire(self.record.principal, self.record.holdings, self.record.lease_seconds);
  }
};

std::string random_name() {
  return fmt::format("{:016x}{:016x}", storage::random_u64(), storage::random_u64());
}

std::string file_name_of(std::string_view owner) {
  return fmt::format("{:016x}", storage::digest(owner));
}

std::string record_bytes(const auto& stored, std::string_view prefix = kRecordPrefix) {
  std::string bytes(prefix);
  bytes += storage::as_text(nfs::encode(stored).stream.bytes());
  storage::append_u64(bytes, storage::digest(bytes));
  return bytes;
}

template <typename Version>
std::optional<StoredRecord> parse_as(std::string_view prefix, std::string_view bytes) {
  if (bytes.size() < prefix.size() + kDigestSize) {
    return std::nullopt;
  }
  XdrReader reader(std::as_bytes(std::span(bytes.substr(prefix.size()))));
  const std::optional<Version> stored = nfs::decode<Version>(reader);
  if (!stored || record_bytes(*stored, prefix) != bytes) {
    return std::nullopt;
  }
  return StoredRecord{stored->owner, stored->record};
}

std::optional<StoredRecord> parse_record(std::string_view bytes) {
  return bytes.starts_with(kFirstRecordPrefix)
             ? parse_as<FirstStoredRecord>(kFirstRecordPrefix, bytes)
             : parse_as<StoredRecord>(kRecordPrefix, bytes);
}

}  // namespace

RecordDirectory::RecordDirectory(const std::filesystem::path& state_directory,
                                 std::shared_ptr<Logger> logger)
    : path_(state_directory / "clients"), logger_(std::move(logger)) {
  open();
}

void RecordDirectory::open() {
  if (::mkdir(path_.c_str(), 0700) == 0) {
    const UniqueFd parent(::open(path_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    ::fsync(parent.get());
  }
  directory_.reset(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory_) {
    log_failure("open", storage::last_errno());
  }
}

std::string RecordDirectory::load_server_name() {
  const auto text = storage::read_whole_file(directory_.get(), "server", kMaxRecordSize);
  if (text && text->starts_with(kServerPrefix) &&
      text->size() == kServerPrefix.size() + kServerNameSize + 1) {
    return text->substr(kServerPrefix.size(), kServerNameSize);
  }
  std::string name = unsaved_server_name_ = random_name();
  (void)save({});
  return name;
}

state::Records RecordDirectory::load() {
  state::Records records;
  std::vector<std::string> damaged;
  std::error_code error;
  for (std::filesystem::directory_iterator next(path_, error), end; !error && next != end;
       next.increment(error)) {
    const std::string name = next->path().filename();
    if (name.ends_with(".new")) {
      ::unlinkat(directory_.get(), name.c_str(), 0);
    } else if (name.size() == kRecordNameSize) {
      const auto bytes = storage::read_whole_file(directory_.get(), name.c_str(), kMaxRecordSize);
      const auto stored = bytes ? parse_record(*bytes) : std::nullopt;
      if (stored && file_name_of(stored->owner) == name) {
        records[stored->owner] = stored->record;
      } else {
        damaged.push_back(name);
      }
    }
  }
  if (error || !damaged.empty()) {
    log_failure("read all of", {error ? error.value() : EBADMSG});
    const auto [unknown, is_new] = records.insert(
        {random_name(), {.holdings = state::kOpens | state::kLocks | state::kDenyModes}});
    (void)save({{unknown->first, unknown->second}});
    for (const std::string& name : damaged) {
      ::unlinkat(directory_.get(), name.c_str(), 0);
    }
  }
  return records;
}

bool RecordDirectory::save(const Changes& changes) {
  if (!directory_) {
    open();
  }
  std::optional<storage::Errno> failure;
  if (!unsaved_server_name_.empty()) {
    const auto written = storage::replace_file(
        directory_.get(), "server", fmt::format("{}{}\n", kServerPrefix, unsaved_server_name_));
    failure = written ? std::nullopt : std::optional(written.error());
  }
  for (const auto& [owner, record] : changes) {
    const std::string name = file_name_of(owner);
    const auto saved = record ? storage::replace_file(directory_.get(), name,
                                                      record_bytes(StoredRecord{owner, *record}))
                              : storage::checked(::unlinkat(directory_.get(), name.c_str(), 0));
    if (!saved && (record || saved.error().number != ENOENT)) {
      failure = saved.error();
    }
  }
  if (::fsync(directory_.get()) != 0) {
    failure = storage::last_errno();
  }
  if (failure) {
    log_failure("write to", *failure);
  } else {
    unsaved_server_name_.clear();
  }
  is_failing_ = failure.has_value();
  return !failure;
}

void RecordDirectory::log_failure(std::string_view what, storage::Errno why) {
  if (!std::exchange(is_failing_, true) && logger_) {
    logger_->write(
        {LogLevel::error,
         "records_failed",
         fmt::format(
             "cannot {} {}: {}; until that works, a crash may cost clients their locks; check "
             "that disk and its free space",
             what, path_.string(), describe_errno(why.number)),
         {{"errno", -why.number}}});
  }
}

}  // namespace rpcrdma::server::v4
