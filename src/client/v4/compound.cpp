#include "client/v4/compound.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// The reply's header with an empty tag, and the results of SEQUENCE.
constexpr std::size_t kReplyHeadSize = 12 + 44;

bool only_sets_filehandle(wire::Opcode opcode) {
  using enum wire::Opcode;
  return opcode == putfh || opcode == putrootfh || opcode == savefh || opcode == restorefh ||
         opcode == lookup || opcode == lookupp;
}

}  // namespace

Compound& Compound::putfh(const FileHandle& file) {
  return add<wire::Putfh>(wire::FileHandle(std::as_bytes(std::span(file))), 8);
}

Compound& Compound::then_optional() {
  essential_count_ = count_;
  return *this;
}

Compound& Compound::expect_bulk(std::size_t size) {
  max_bulk_size_ = size;
  return *this;
}

Call Compound::make_call(std::uint32_t minor_version,
                         const std::optional<wire::SequenceSlot>& use) {
  if (!operations_) {
    operations_ = writer_.finish();
  }
  // Each transmission gets a stream of its own, since an earlier one may still be on its way.
  nfs::Encoder encode(writer_);
  encode(wire::CompoundCall{.minorversion = minor_version, .count = count_ + (use ? 1 : 0)});
  if (use) {
    encode(wire::Sequence::kNumber, wire::Sequence::Arguments{*use, cachethis_ == CacheThis::yes});
  }
  const std::size_t head_size = writer_.size();
  writer_.put_fixed(operations_->stream.bytes());
  Message arguments = writer_.finish();
  for (const BulkItem& item : operations_->bulk) {
    arguments.bulk.push_back({head_size + *item.position, item.data.share()});
  }
  return {.program = wire::kProgram,
          .version = wire::kVersion,
          .procedure = wire::kCompoundProcedure,
          .arguments = std::move(arguments),
          .max_results_size = kReplyHeadSize + max_results_size_,
          .max_bulk_size = max_bulk_size_,
          .may_move = true,
          .counted_as = static_cast<std::uint32_t>(purpose_)};
}

std::optional<CompoundResult> CompoundResult::read(Message results, std::uint32_t essential_count) {
  auto body = std::make_unique<Body>(std::move(results));
  const auto header = nfs::decode<wire::CompoundReply>(body->reader);
  if (!header || (header->status == Status::ok && header->count < essential_count)) {
    return std::nullopt;
  }
  CompoundResult answer(header->count > essential_count ? Status::ok : header->status);
  answer.count_ = header->count;
  answer.body_ = std::move(body);
  return answer;
}

bool CompoundResult::advance_to(wire::Opcode wanted) {
  while (body_ && body_->reader.ok() && taken_ < count_) {
    XdrReader& reader = body_->reader;
    ++taken_;
    const auto opcode = static_cast<wire::Opcode>(reader.get_u32());
    if (opcode == wanted) {
      return true;
    }
    if (!only_sets_filehandle(opcode) || static_cast<Status>(reader.get_u32()) != Status::ok) {
      reader.fail();
    }
  }
  return false;
}

}  // namespace rpcrdma::client::v4
