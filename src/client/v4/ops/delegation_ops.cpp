#include "client/v4/ops/delegation_ops.hpp"

#include <algorithm>

#include "client/v3/conversions.hpp"
#include "client/v4/conversions.hpp"
#include "client/v4/ops/open_ops.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// PUTFH, OPEN, GETFH, ACCESS, GETATTR, READ and CLOSE.
constexpr std::size_t kOperationsToFetch = 7;

/// The most that they take beside the data, in the call or in the reply.
constexpr std::size_t kFetchOverhead = 1280;

}  // namespace

DelegationPtr V4DelegationOps::find(const FileHandle& file) const {
  const Delegations::HeldPtr delegation = delegations_.find(file);
  return delegation && delegation->phase == HeldDelegation::Phase::held ? delegation : nullptr;
}

/// Linux 6.12's server sends wrong bytes, and no error, for the later READs of a COMPOUND. Nothing
/// shows which other servers do, so only ours is sent more than one.
std::size_t V4DelegationOps::count_that_fits(std::span<const FileToFetch> files) const {
  const wire::ChannelAttrs& limits = session_.limits();
  const std::size_t most = std::min({files.size(), lease_.is_with_rpcrdmad() ? SIZE_MAX : 1,
                                     (limits.maxoperations - 1) / kOperationsToFetch,
                                     limits.maxrequestsize / kFetchOverhead});
  std::size_t count = 0;
  for (std::size_t size = 0; count < most; ++count) {
    size += files[count].size + kFetchOverhead;
    if (size > sizes_.limits().read_size) {
      break;
    }
  }
  return count;
}

/// The data comes in the reply itself, since only one READ could use a Write chunk. No operation is
/// essential, so a file that the server delays holds nothing up.
AsyncResult<std::vector<FetchedFile>> V4DelegationOps::fetch(const Caller& caller,
                                                             const FileHandle& directory,
                                                             std::span<const FileToFetch> files,
                                                             std::size_t& tried) {
  std::vector<FetchedFile> fetched;
  std::vector<OpenPtr> opens;
  std::size_t size = 0;
  Compound compound(wire::Opcode::open);
  compound.then_optional();
  for (const FileToFetch& file : files.first(count_that_fits(files))) {
    wire::Open::Arguments arguments =
        Opens::arguments_for(*opens.emplace_back(opens_.prepare(caller, kMayRead)));
    arguments.claim = wire::OpenClaimType::null;
    arguments.name = file.name;
    add_getfh(Opens::add_open(compound.putfh(directory), arguments));
    add_getattr(compound.add<wire::Access>({v3::access_to_ask(false)}))
        .add<wire::Read>({wire::kCurrentStateid, 0, static_cast<std::uint32_t>(file.size)},
                         20 + file.size)
        .add<wire::Close>({.stateid = wire::kCurrentStateid}, 24);
    size += file.size + kFetchOverhead;
  }
  tried = std::min<std::size_t>(files.size(), 1);
  if (opens.empty()) {
    co_return fetched;
  }
  FileResult<CompoundResult> answer = co_await session_.call(caller, compound);
  if (!answer || !answer->ok()) {
    (void)sizes_.should_retry_read(size, answer ? answer->failure() : answer.error());
    co_return answer ? answer->failure() : answer.error();
  }
  for (std::size_t index = 0; index < opens.size(); ++index) {
    tried = index + 1;
    std::optional<OpenedByName> found = take_file(*answer, opens[index]);
    if (!found) {
      break;
    }
    fetched.push_back({index, std::move(*found)});
  }
  co_return fetched;
}

std::optional<OpenedByName> V4DelegationOps::take_file(CompoundResult& answer,
                                                       const OpenPtr& open) {
  const auto results = answer.take<wire::Open>();
  const std::optional<FileHandle> handle = take_handle(answer);
  if (!results || !handle) {
    return std::nullopt;
  }
  const auto access = answer.take<wire::Access>();
  const MaybeAttributes attributes = take_attributes(answer);
  std::optional<Buffer> contents = take_contents(answer, attributes);
  const bool is_closed = answer.take<wire::Close>().has_value();
  open->file = *handle;
  opens_.adopt_closed(open, *results, answer.epoch, is_closed);
  if (!is_closed || !access || !attributes) {
    return std::nullopt;
  }
  return OpenedByName{*handle,
                      {open->number,
                       {v3::rights_from_access(access->access, false), attributes},
                       std::move(contents)}};
}

}  // namespace rpcrdma::client::v4
