// Transfer targets for a server without the probe program. They use NFSv3 READ and WRITE.

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <random>

#include "admin/doctor/transfer_target.hpp"
#include "nfs/v3/procedures.hpp"
#include "support/errors.hpp"

namespace rpcrdma::diagnosis {
namespace {

namespace v3 = nfs::v3;

/// With its headers, a transfer of this size fits the smallest inline threshold, and one packet on
/// any usual path.
constexpr std::uint32_t kSafeSize = 700;

/// Turns an NFS status other than NFS3_OK into an Error.
template <typename Results>
Result<Results> succeeded(Result<Results> results) {
  if (!results || results->status == nfs::Status::ok) {
    return results;
  }
  const int number = nfs::errno_from_status(results->status);
  return Error{ErrorCode::server_fault, number, describe_errno(number)};
}

std::size_t transfer_limit(const OpenExport& exported, TransferDirection direction) {
  const std::size_t limit =
      direction == TransferDirection::read ? exported.max_read : exported.max_write;
  return limit == 0 ? kMaxTransferSize : std::min(limit, kMaxTransferSize);
}

/// A new file in the export. A series of transfers cycles through its first kBlocks blocks.
class ScratchFile final : public TransferTarget {
 public:
  ScratchFile(SyncClient& client, const OpenExport& exported)
      : client_(client), export_(exported), where_{exported.root, unused_name()} {}

  Result<void> create() {
    const auto made = succeeded(client_.ask<v3::Create>(
        {.where = where_, .mode = v3::CreateMode::guarded, .attributes = {.mode = 0600}}));
    if (!made) {
      return made.error();
    }
    if (made->file) {
      file_ = *made->file;
      return {};
    }
    const auto found = succeeded(client_.ask<v3::Lookup>(where_));
    if (!found) {
      return Error{ErrorCode::bad_reply, found.error().number, found.error().message};
    }
    file_ = found->file;
    return {};
  }

  std::string_view kind() const override { return "scratch_file"; }
  std::string description() const override { return "a scratch file"; }

  std::size_t max_size(TransferDirection direction) const override {
    return transfer_limit(export_, direction);
  }

  Result<void> prepare(TransferDirection direction, std::size_t size,
                       std::uint64_t count) override {
    if (direction == TransferDirection::write) {
      ++shift_;
      filled_ = 0;
      return {};
    }
    while (filled_ < size * std::min(count, kBlocks)) {
      const std::size_t piece = has_failed_write_ ? kSafeSize : max_size(TransferDirection::write);
      const std::size_t length = std::min(piece, size * std::min(count, kBlocks) - filled_);
      const std::uint64_t offset = filled_;
      if (auto done = check_write(offset, length, client_.call(write(offset, length))); !done) {
        return done;
      }
    }
    return {};
  }

  Call make_call(const Transfer& transfer) override {
    return transfer.direction == TransferDirection::write
               ? write(offset_of(transfer), transfer.size)
               : read(offset_of(transfer), transfer.size);
  }

  Result<void> check(const Transfer& transfer, const Result<Reply>& reply) override {
    return transfer.direction == TransferDirection::write
               ? check_write(offset_of(transfer), transfer.size, reply)
               : check_read(offset_of(transfer), transfer.size, reply);
  }

  Result<void> read_back() override {
    const std::size_t piece = max_size(TransferDirection::read);
    for (std::uint64_t offset = 0; offset < filled_; offset += piece) {
      const std::size_t length = std::min(piece, filled_ - offset);
      if (auto same = check_read(offset, length, client_.call(read(offset, length))); !same) {
        return same;
      }
    }
    return {};
  }

  Result<void> clean_up() override {
    client_.runner().resume();
    client_.reset();
    const auto removed = succeeded(client_.ask<v3::Remove>(where_));
    if (removed || removed.error().number == ENOENT) {
      return {};
    }
    Error error = removed.error();
    error.message = fmt::format("could not remove the scratch file {}/{}: {}", client_.url().path,
                                where_.name, error.message);
    return error;
  }

 private:
  static constexpr std::uint64_t kBlocks = 16;

  static std::string unused_name() {
    std::random_device random;
    return fmt::format(".rpcrdmactl-{:08x}{:08x}", random(), random());
  }

  static std::uint64_t offset_of(const Transfer& transfer) {
    return transfer.number % kBlocks * transfer.size;
  }

  Call write(std::uint64_t offset, std::size_t size) const {
    return client_.call_to<v3::Write>({.file = file_,
                                       .offset = offset,
                                       .count = static_cast<std::uint32_t>(size),
                                       .data = payloads_.at(shift_ + offset, size)});
  }

  Call read(std::uint64_t offset, std::size_t size) const {
    return client_.call_to<v3::Read>({file_, offset, static_cast<std::uint32_t>(size)});
  }

  Result<void> check_write(std::uint64_t offset, std::size_t size, const Result<Reply>& reply) {
    const auto written = succeeded(SyncClient::results_of<v3::Write>(reply));
    Result<void> whole = written ? check_received(written->count, size, {}) : written.error();
    has_failed_write_ = has_failed_write_ || !whole;
    filled_ = whole ? std::max(filled_, offset + size) : 0;
    return whole;
  }

  Result<void> check_read(std::uint64_t offset, std::size_t size,
                          const Result<Reply>& reply) const {
    const auto got = succeeded(SyncClient::results_of<v3::Read>(reply));
    return got ? compare_with_pattern(got->data.bytes(), size, shift_ + offset) : got.error();
  }

  SyncClient& client_;
  OpenExport export_;
  v3::DirOpArgs where_;
  v3::FileHandle file_;
  Payloads payloads_;
  std::uint64_t shift_ =
      0;  ///< The pattern's position at offset 0. Each series of writes moves it.
  std::uint64_t filled_ = 0;       ///< Between series, the file holds the pattern up to here.
  bool has_failed_write_ = false;  ///< Reads can still be tried, on a file filled in small pieces.
};

struct ReadableFile {
  v3::FileHandle file;
  std::size_t size = 0;
};

bool may_read(SyncClient& client, const v3::FileHandle& file) {
  const auto rights = succeeded(client.ask<v3::Access>({file, v3::kAccessRead}));
  return rights && (rights->access & v3::kAccessRead) != 0;
}

/// Finds the largest readable file among the first entries of the export. It uses only small calls,
/// so that it works on a path that loses large messages.
Result<ReadableFile> find_readable_file(SyncClient& client, const OpenExport& exported) {
  constexpr int kMaxListings = 100;
  ReadableFile best;
  std::deque<v3::ReaddirplusArguments> pages{{exported.root, 0, 0, kSafeSize, kSafeSize}};
  for (int listings = 0; listings < kMaxListings && !pages.empty() && best.size < kMaxTransferSize;
       ++listings) {
    const v3::FileHandle directory = pages.front().dir;
    const auto page = client.ask<v3::Readdirplus>(pages.front());
    pages.pop_front();
    if (!page) {
      return page.error();
    }
    for (const auto& [entry, attributes, file] : page->entries) {
      if (!attributes || !file || entry.name == "." || entry.name == "..") {
        continue;
      }
      if (attributes->type == v3::FileType::directory && pages.size() < kMaxListings) {
        pages.push_back({*file, 0, 0, kSafeSize, kSafeSize});
      } else if (attributes->type == v3::FileType::regular && attributes->size > best.size &&
                 may_read(client, *file)) {
        best = {*file, std::min<std::size_t>(attributes->size, kMaxTransferSize)};
      }
    }
    if (!page->eof && !page->entries.empty()) {
      pages.push_front(
          {directory, page->entries.back().entry.cookie, page->cookieverf, kSafeSize, kSafeSize});
    }
  }
  return best;
}

/// Reads the start of an existing file. WRITEs are addressed to the export's root directory: the
/// server has to fetch the data before it can refuse them, and they cannot change anything.
class ExistingFile final : public TransferTarget {
 public:
  ExistingFile(SyncClient& client, const OpenExport& exported, ReadableFile sample,
               std::string reason)
      : client_(client), export_(exported), sample_(sample), reason_(std::move(reason)) {}

  std::string_view kind() const override { return "existing_file"; }
  std::string description() const override { return "no scratch file (" + reason_ + ")"; }
  bool verifies() const override { return false; }

  std::size_t max_size(TransferDirection direction) const override {
    const std::size_t limit = transfer_limit(export_, direction);
    return direction == TransferDirection::read ? std::min(limit, sample_.size) : limit;
  }

  Call make_call(const Transfer& transfer) override {
    const auto count = static_cast<std::uint32_t>(transfer.size);
    if (transfer.direction == TransferDirection::read) {
      return client_.call_to<v3::Read>({sample_.file, 0, count});
    }
    return client_.call_to<v3::Write>(
        {.file = export_.root, .count = count, .data = payloads_.at(0, count)});
  }

  Result<void> check(const Transfer& transfer, const Result<Reply>& reply) override {
    if (transfer.direction == TransferDirection::write) {
      return reply ? Result<void>() : reply.error();
    }
    const auto got = succeeded(SyncClient::results_of<v3::Read>(reply));
    return got ? check_received(got->data.size(), transfer.size, {}) : got.error();
  }

 private:
  SyncClient& client_;
  OpenExport export_;
  ReadableFile sample_;
  std::string reason_;
  Payloads payloads_;
};

}  // namespace

Result<std::unique_ptr<TransferTarget>> choose_file_target(SyncClient& client,
                                                           const OpenExport& exported) {
  auto scratch = std::make_unique<ScratchFile>(client, exported);
  const Result<void> created = scratch->create();
  if (created) {
    return std::unique_ptr<TransferTarget>(std::move(scratch));
  }
  // Unless the server refused the CREATE, the file may exist. EEXIST can be the answer to a
  // retransmitted CREATE that had succeeded.
  if (created.error().code != ErrorCode::server_fault || created.error().number == EEXIST) {
    const Result<void> removed = scratch->clean_up();
    return removed ? created.error() : removed.error();
  }
  const Result<ReadableFile> sample = find_readable_file(client, exported);
  if (!sample) {
    return sample.error();
  }
  return std::unique_ptr<TransferTarget>(
      std::make_unique<ExistingFile>(client, exported, *sample, created.error().message));
}

}  // namespace rpcrdma::diagnosis
