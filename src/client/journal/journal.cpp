#include "client/journal/journal.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "client/journal/receipt.hpp"

namespace rpcrdma::client {
namespace {

/// Header::data is the data's location, followed by this many bits of its size.
constexpr unsigned kDataSizeBits = 21;
static_assert(CellPool::kLargestCell < 1U << kDataSizeBits);

/// One store, which the compiler moves nothing across. The process may be killed at any
/// instruction, but all that it has stored by then reaches its successor.
template <typename Value>
void store_in_order(Value& place, Value value) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::atomic_ref(place).store(value, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

}  // namespace

/// A save writes a new cell and then frees the old one, so two cells may have the same id.
struct Record::Header {
  RecordKind kind;       ///< Stored last. It is `none` in a free cell.
  std::uint8_t version;  ///< One more than in the cell that it replaces.
  std::uint32_t size;
  std::uint64_t id;
  std::uint64_t word;
  std::uint64_t data;
};

Record::Record(Record&& other) noexcept
    : journal_(std::exchange(other.journal_, nullptr)),
      cell_(other.cell_),
      data_(std::move(other.data_)) {}

Record& Record::operator=(Record&& other) noexcept {
  if (this != &other) {
    erase();
    journal_ = std::exchange(other.journal_, nullptr);
    cell_ = other.cell_;
    data_ = std::move(other.data_);
  }
  return *this;
}

void Record::erase() noexcept {
  if (Journal* const journal = std::exchange(journal_, nullptr)) {
    store_in_order(header().kind, RecordKind::none);
    journal->arena_->records().give(cell_);
    journal->arena_->note_use();
    data_ = {};
  }
}

Record::Header& Record::header() const noexcept { return *reinterpret_cast<Header*>(cell_.bytes); }

std::span<std::byte> Record::contents() const noexcept {
  return *this ? std::span(cell_.bytes + sizeof(Header), header().size) : std::span<std::byte>();
}

std::uint64_t Record::id() const noexcept { return *this ? header().id : 0; }
std::uint64_t Record::word() const noexcept { return *this ? header().word : 0; }

void Record::set_word(std::uint64_t value) noexcept {
  if (*this) {
    store_in_order(header().word, value);
  }
}

Journal& Journal::none() {
  static Journal journal;
  return journal;
}

Journal::Journal(Scheduler& scheduler, int arena_file)
    : arena_(std::make_unique<Arena>(scheduler, arena_file)), settled_(std::in_place, scheduler) {
  load();
  for (Record& record : inherit(RecordKind::receipt)) {
    auto receipt = std::make_shared<Receipt>(*this, std::move(record));
    receipts_.emplace(receipt->request(), std::move(receipt));
  }
}

Journal::~Journal() = default;

void Journal::load() {
  std::vector<Record> records;
  for (const CellPool::Cell cell : arena_->records().map_existing()) {
    auto& header = *reinterpret_cast<Record::Header*>(cell.bytes);
    if (header.size > CellPool::size_of(cell) - sizeof header) {
      header.kind = RecordKind::none;
    }
    if (header.kind != RecordKind::none) {
      Record& record = records.emplace_back();
      record.journal_ = this;
      record.cell_ = cell;
      if (header.data != 0) {
        record.data_ =
            arena_->adopt(header.data >> kDataSizeBits, header.data % (1U << kDataSizeBits));
      }
    }
  }
  arena_->records().keep_only([](const std::byte* cell) { return *cell != std::byte{0}; });
  arena_->end_adoption();

  std::ranges::sort(records, {}, &Record::id);
  for (Record& record : records) {
    std::vector<Record>& of_kind = inherited_[record.header().kind];
    last_id_ = record.id();
    if (of_kind.empty() || of_kind.back().id() != record.id()) {
      of_kind.push_back(std::move(record));
    } else if (record.header().version ==
               static_cast<std::uint8_t>(of_kind.back().header().version + 1)) {
      of_kind.back() = std::move(record);
    }
  }
}

Record Journal::prepare(const Record& old, const Buffer& data, std::size_t size) {
  Record next;
  std::optional<std::uint64_t> location;
  if (!data.empty()) {
    location = arena_->location_of(data);
    next.data_ = location ? data.share() : arena_->allocate(data.size());
    if (!location) {
      std::ranges::copy(data.bytes(), next.data_.data());
      location = arena_->location_of(next.data_);
    }
  }
  next.cell_ = arena_->records().take(sizeof(Record::Header) + size);
  next.journal_ = this;
  Record::Header& header = next.header();
  header.version = static_cast<std::uint8_t>(old ? old.header().version + 1 : 0);
  header.size = static_cast<std::uint32_t>(size);
  header.id = old ? old.id() : ++last_id_;
  header.word = old.word();
  header.data = location ? *location << kDataSizeBits | data.size() : 0;
  return next;
}

void Journal::publish(const Record& record, RecordKind kind) {
  store_in_order(record.header().kind, kind);
}

std::vector<Record> Journal::inherit(RecordKind kind) {
  auto entry = inherited_.extract(kind);
  return entry ? std::move(entry.mapped()) : std::vector<Record>();
}

Record Journal::inherit_one(RecordKind kind) {
  std::vector<Record> records = inherit(kind);
  return records.empty() ? Record() : std::move(records.back());
}

std::shared_ptr<Receipt> Journal::inherit_receipt(std::uint64_t request) {
  std::shared_ptr<Receipt>& receipt = receipts_[request];
  if (!receipt) {
    receipt = std::make_shared<Receipt>(*this, request, true);
  }
  return receipt;
}

void Journal::end_takeover() {
  inherited_.clear();
  receipts_.clear();
}

void Journal::set_settled(bool is_settled) {
  is_settled_ = is_settled;
  settled_->notify_all();
}

AsyncResult<void> Journal::await_settled(Interruption* interruption,
                                         std::optional<Duration> limit) {
  if (!is_settled_) {
    co_await settled_->wait(interruption, limit);
  }
  if (!is_settled_) {
    co_return FileError{interrupted(interruption) ? EINTR : ETIMEDOUT};
  }
  co_return {};
}

}  // namespace rpcrdma::client
