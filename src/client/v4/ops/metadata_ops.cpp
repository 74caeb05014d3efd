#include "client/v4/ops/metadata_ops.hpp"

#include <cstdint>
#include <optional>
#include <utility>

#include "client/v3/conversions.hpp"
#include "client/v4/conversions.hpp"
#include "nfs/v4/contents.hpp"

namespace rpcrdma::client::v4 {

AsyncResult<Attributes> V4MetadataOps::get_attributes(const Caller& caller,
                                                      const FileHandle& file) {
  Compound compound(wire::Opcode::getattr);
  add_getattr(compound.putfh(file));
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const MaybeAttributes attributes = take_attributes(*answer);
  co_return attributes ? FileResult<Attributes>(*attributes) : FileError{EIO};
}

AsyncResult<MaybeAttributes> V4MetadataOps::set_attributes(const Caller& caller,
                                                           const FileHandle& file,
                                                           const AttributeChanges& changes,
                                                           Fence fence) {
  const CompoundRunner::Builder build = [&](const wire::Stateid&, const wire::Stateid& state) {
    Compound compound(wire::Opcode::setattr, CacheThis::yes);
    add_pre_op_getattr(compound.putfh(file));
    add_getattr(compound.add<wire::Setattr>({state, to_wire(changes)}).then_optional());
    return compound;
  };
  if (changes.permissions || changes.uid || changes.gid) {
    co_await calls_.claim_opens(caller, file);
  }
  Caller writer = caller;
  writer.open_state = changes.size ? caller.open_state : 0;
  const CompoundRunner::IoCallers callers{.writer = &writer};
  FileResult<CompoundResult> answer =
      co_await calls_.call_with_stateids(callers, build, std::move(fence));
  if (!answer) {
    co_return answer.error();
  }
  const std::optional<std::uint64_t> before = take_wcc_before(*answer);
  (void)answer->take<wire::Setattr>();
  co_return take_attributes(*answer, before);
}

AsyncResult<AccessResult> V4MetadataOps::access(const Caller& caller, const FileHandle& file,
                                                bool is_directory) {
  Compound compound(wire::Opcode::access);
  add_getattr(compound.putfh(file).add<wire::Access>({v3::access_to_ask(is_directory)}));
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Access>();
  if (!results) {
    co_return FileError{EIO};
  }
  co_return AccessResult{v3::rights_from_access(results->access, is_directory),
                         take_attributes(*answer)};
}

AsyncResult<std::string> V4MetadataOps::read_link(const Caller& caller, const FileHandle& link) {
  Compound compound(wire::Opcode::readlink);
  // A Reply chunk, as the Linux client offers: a long target fails in a Write chunk on Linux 6.12.
  compound.putfh(link).add<wire::Readlink>({}, 12 + wire::kMaxPath);
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Readlink>();
  if (!results) {
    co_return FileError{EIO};
  }
  co_return std::string(reinterpret_cast<const char*>(results->target.data()),
                        results->target.size());
}

AsyncResult<Space> V4MetadataOps::space(const Caller& caller, const FileHandle& file) {
  using enum wire::Attribute;
  Compound compound(wire::Opcode::getattr);
  compound.putfh(file).add<wire::Getattr>(
      {files_free, files_total, space_avail, space_free, space_total}, 128);
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Getattr>();
  if (!results) {
    co_return FileError{EIO};
  }
  const wire::Fattr& sent = results->attributes;
  co_return Space{sent.space_total.value_or(0), sent.space_free.value_or(0),
                  sent.space_avail.value_or(0), sent.files_total.value_or(0),
                  sent.files_free.value_or(0)};
}

}  // namespace rpcrdma::client::v4
