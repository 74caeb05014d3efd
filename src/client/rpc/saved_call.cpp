#include "client/rpc/saved_call.hpp"

#include "client/v4/compound.hpp"

namespace rpcrdma::client {
namespace {

struct SavedCall {
  static void fields(auto& self, auto& wire) {
    wire(self.request, self.essential_count, self.program, self.version, self.procedure, self.xid,
         self.may_move, self.max_results_size, self.caller, self.bulk_position, self.stream);
  }

  std::uint64_t request = 0;
  std::uint32_t essential_count = 0;
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;
  std::optional<std::uint32_t> xid;
  bool may_move = false;
  std::uint64_t max_results_size = 0;
  Credentials caller;
  std::optional<std::uint64_t> bulk_position;  ///< The record's data is the bulk item.
  std::span<const std::byte> stream;
};

SavedCall read_call(const Record& record) {
  SavedCall saved;
  record.read(saved);
  return saved;
}

std::optional<Receipt::Outcome> judge_compound(Message results, std::uint32_t essential_count) {
  using nfs::Status;
  auto answer = v4::CompoundResult::read(std::move(results), essential_count);
  const auto sequence = answer ? answer->take_any<nfs::v4::Sequence>() : std::nullopt;
  if (sequence && sequence->status == Status::delay) {
    return std::nullopt;
  }
  // XDEV is how a new instance of the server refuses an nfs::Append.
  if (!sequence || sequence->status != Status::ok ||
      answer->status() == Status::retry_uncached_rep || answer->status() == Status::xdev) {
    return Receipt::Outcome::in_doubt;
  }
  return answer->ok() ? Receipt::Outcome::done : Receipt::Outcome::none;
}

}  // namespace

Record save_call(Journal& journal, const Call& call, const Caller& caller,
                 std::uint32_t essential_count) {
  Record record;
  if (journal.arena() != nullptr) {
    const BulkItem none;
    const BulkItem& bulk = call.arguments.bulk.empty() ? none : call.arguments.bulk.front();
    journal.save_with(
        record, RecordKind::call, bulk.data,
        SavedCall{caller.receipt ? caller.receipt->request() : 0, essential_count, call.program,
                  call.version, call.procedure, call.xid, call.may_move, call.max_results_size,
                  caller.credentials, bulk.position, call.arguments.stream.bytes()});
  }
  return record;
}

Call InheritedCall::call() const {
  const SavedCall fields = read_call(saved);
  Call call{.program = fields.program,
            .version = fields.version,
            .procedure = fields.procedure,
            .credentials = fields.caller,
            .arguments = {Buffer::copy_of(fields.stream)},
            .max_results_size = fields.max_results_size,
            .xid = fields.xid,
            .may_move = fields.may_move};
  if (fields.bulk_position) {
    call.arguments.bulk.push_back({fields.bulk_position, saved.data().share()});
  }
  return call;
}

std::optional<Receipt::Outcome> InheritedCall::judge(Message results) const {
  if (const std::uint32_t count = read_call(saved).essential_count; count > 0) {
    return judge_compound(std::move(results), count);
  }
  // On version 3, an error may come from a second run, if the server had forgotten the first.
  const auto status = static_cast<nfs::Status>(XdrReader(results).get_u32());
  if (status == nfs::Status::jukebox) {
    return std::nullopt;
  }
  return status == nfs::Status::ok ? Receipt::Outcome::done : Receipt::Outcome::in_doubt;
}

std::uint64_t InheritedCall::request() const { return read_call(saved).request; }

}  // namespace rpcrdma::client
