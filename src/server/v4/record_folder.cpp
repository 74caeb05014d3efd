#include "server/v4/record_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "storage/bytes.hpp"
#include "storage/durable_file.hpp"
#include "support/errors.hpp"

namespace rpcrdma::server::v4 {
namespace {

constexpr std::string_view kServerPrefix = "rpcrdma-server 1 ";
constexpr std::size_t kServerNameSize = 32;
constexpr std::string_view kRecordPrefix = "rpcrdma-client 1\n";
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

std::string random_name() {
  return fmt::format("{:016x}{:016x}", storage::random_u64(), storage::random_u64());
}

std::string file_name_of(std::string_view owner) {
  return fmt::format("{:016x}", storage::digest(owner));
}

std::string record_bytes(const StoredRecord& stored) {
  std::string bytes(kRecordPrefix);
  bytes += storage::as_text(nfs::encode(stored).stream.bytes());
  storage::append_u64(bytes, storage::digest(bytes));
  return bytes;
}

std::optional<StoredRecord> parse_record(std::string_view bytes) {
  if (bytes.size() < kRecordPrefix.size() + kDigestSize) {
    return std::nullopt;
  }
  XdrReader reader(std::as_bytes(std::span(bytes.substr(kRecordPrefix.size()))));
  auto stored = nfs::decode<StoredRecord>(reader);
  return stored && record_bytes(*stored) == bytes ? stored : std::nullopt;
}

}  // namespace

RecordFolder::RecordFolder(const std::filesystem::path& state_folder,
                           std::shared_ptr<Logger> logger)
    : path_(state_folder / "clients"), logger_(std::move(logger)) {
  if (::mkdir(path_.c_str(), 0700) == 0) {
    const UniqueFd parent(::open(state_folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    ::fsync(parent.get());
  }
  folder_.reset(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder_) {
    complain("open", storage::last_errno());
  }
}

std::string RecordFolder::load_server_name() {
  const auto text = storage::read_whole_file(folder_.get(), "server", kMaxRecordSize);
  if (text && text->starts_with(kServerPrefix) &&
      text->size() == kServerPrefix.size() + kServerNameSize + 1) {
    return text->substr(kServerPrefix.size(), kServerNameSize);
  }
  std::string name = random_name();
  const auto written =
      storage::replace_file(folder_.get(), "server", fmt::format("{}{}\n", kServerPrefix, name));
  if (const auto flushed = written ? storage::checked(::fsync(folder_.get())) : written; !flushed) {
    complain("write to", flushed.error());
  }
  return name;
}

state::Records RecordFolder::load() {
  state::Records records;
  std::vector<std::string> damaged;
  std::error_code error;
  for (std::filesystem::directory_iterator next(path_, error), end; !error && next != end;
       next.increment(error)) {
    const std::string name = next->path().filename();
    if (name.ends_with(".new")) {
      ::unlinkat(folder_.get(), name.c_str(), 0);
    } else if (name.size() == kRecordNameSize) {
      const auto bytes = storage::read_whole_file(folder_.get(), name.c_str(), kMaxRecordSize);
      const auto stored = bytes ? parse_record(*bytes) : std::nullopt;
      if (stored && file_name_of(stored->owner) == name) {
        records[stored->owner] = stored->record;
      } else {
        damaged.push_back(name);
      }
    }
  }
  if (error || !damaged.empty()) {
    complain("read all of", {error ? error.value() : EBADMSG});
    const auto [stranger, is_new] = records.insert(
        {random_name(), {.holdings = state::kOpens | state::kLocks | state::kDenials}});
    save({{stranger->first, stranger->second}});
    for (const std::string& name : damaged) {
      ::unlinkat(folder_.get(), name.c_str(), 0);
    }
  }
  return records;
}

void RecordFolder::save(const Changes& changes) {
  std::optional<storage::Errno> failure;
  for (const auto& [owner, record] : changes) {
    const std::string name = file_name_of(owner);
    const auto saved =
        record ? storage::replace_file(folder_.get(), name, record_bytes({owner, *record}))
               : storage::checked(::unlinkat(folder_.get(), name.c_str(), 0));
    if (!saved && (record || saved.error().number != ENOENT)) {
      failure = saved.error();
    }
  }
  if (::fsync(folder_.get()) != 0) {
    failure = storage::last_errno();
  }
  if (failure) {
    complain("write to", *failure);
  }
  is_failing_ = failure.has_value();
}

void RecordFolder::complain(std::string_view what, storage::Errno why) {
  if (!std::exchange(is_failing_, true) && logger_) {
    logger_->write({LogLevel::error,
                    "records_failed",
                    fmt::format("cannot {} {}: {}; a restart may cost clients their locks; check "
                                "that disk and its free space",
                                what, path_.string(), describe_errno(why.number)),
                    {{"errno", -why.number}}});
  }
}

}  // namespace rpcrdma::server::v4
