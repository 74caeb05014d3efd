// Attributes, rights, ACLs and extended attributes.

#include <algorithm>
#include <limits>

#include "client/v3/conversions.hpp"
#include "client/v4/protocol.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// Linux's limit on a value, and on the list of names.
constexpr std::uint32_t kLargestXattr = 65536;

/// Version 3 gives a time outside its years as the first or last second of them.
bool may_be_clamped(const timespec& time) {
  return time.tv_sec == 0 || time.tv_sec == std::numeric_limits<std::uint32_t>::max();
}

template <typename Operation>
FileResult<MaybeAttributes> after_xattr_change(FileResult<CompoundResult>& answer) {
  if (!answer) {
    return answer.error();
  }
  const auto results = answer->take<Operation>();
  return results ? take_attributes(*answer, results->cinfo) : std::nullopt;
}

}  // namespace

AsyncResult<Attributes> V4Protocol::get_attributes(const Caller& caller, const FileHandle& file) {
  Compound compound(wire::Opcode::getattr);
  add_getattr(compound.putfh(file));
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const MaybeAttributes attributes = take_attributes(*answer);
  co_return attributes ? FileResult<Attributes>(*attributes) : FileError{EIO};
}

AsyncResult<MaybeAttributes> V4Protocol::set_attributes(const Caller& caller,
                                                        const FileHandle& file,
                                                        const AttributeChanges& changes,
                                                        Fence fence) {
  const Builder build = [&](const wire::Stateid&, const wire::Stateid& state) {
    Compound compound(wire::Opcode::setattr, CacheThis::yes);
    add_pre_op_getattr(compound.putfh(file));
    add_getattr(compound.add<wire::Setattr>({state, to_wire(changes)}).then_optional());
    return compound;
  };
  Caller writer = caller;
  writer.open_state = changes.size ? caller.open_state : 0;
  const Through through{.writer = &writer};
  FileResult<CompoundResult> answer = co_await ask_through(through, build, std::move(fence));
  if (!answer) {
    co_return answer.error();
  }
  const std::optional<std::uint64_t> before = take_wcc_before(*answer);
  (void)answer->take<wire::Setattr>();
  co_return take_attributes(*answer, before);
}

AsyncResult<AccessResult> V4Protocol::access(const Caller& caller, const FileHandle& file,
                                             bool is_directory) {
  Compound compound(wire::Opcode::access);
  add_getattr(compound.putfh(file).add<wire::Access>({v3::access_to_ask(is_directory)}));
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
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

AsyncResult<Space> V4Protocol::space(const Caller& caller, const FileHandle& file) {
  using enum wire::Attribute;
  Compound compound(wire::Opcode::getattr);
  compound.putfh(file).add<wire::Getattr>(
      {files_free, files_total, space_avail, space_free, space_total}, 128);
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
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

bool V4Protocol::suits_side_programs(const FileHandle& file) const {
  return traits_.takes_side_programs && file.size() <= nfs::v3::FileHandle::kCapacity;
}

// NFSACL's attributes have no `change`, so they cannot be set beside those of version 4.

AsyncResult<AclsRead> V4Protocol::get_acls(const Caller& caller, const FileHandle& file) {
  if (!suits_side_programs(file)) {
    co_return FileError{EOPNOTSUPP};
  }
  FileResult<AclsRead> read = co_await side_programs_->get_acls(caller, file);
  if (read) {
    read->attributes.reset();
  }
  co_return read;
}

AsyncResult<MaybeAttributes> V4Protocol::set_acls(const Caller& caller, const FileHandle& file,
                                                  const Attributes& attributes, const Acls& acls) {
  if (!suits_side_programs(file)) {
    co_return FileError{EOPNOTSUPP};
  }
  const auto changed = co_await side_programs_->set_acls(caller, file, attributes, acls);
  co_return changed ? MaybeAttributes() : changed;
}

/// Only our own server has this program, and its `change` is the version that version 3 gives.
AsyncResult<std::vector<PlainFile>> V4Protocol::find_plain(const Caller& caller,
                                                           const FileHandle& directory,
                                                           std::span<const std::string> names) {
  if (!suits_side_programs(directory)) {
    co_return FileError{EOPNOTSUPP};
  }
  auto files = co_await side_programs_->find_plain(caller, directory, names);
  if (files) {
    std::erase_if(*files, [](const PlainFile& file) {
      return may_be_clamped(file.attributes.accessed) || may_be_clamped(file.attributes.modified);
    });
  }
  co_return files;
}

AsyncResult<std::string> V4Protocol::get_xattr(const Caller& caller, const FileHandle& file,
                                               std::string_view name) {
  Compound compound(wire::Opcode::getxattr);
  compound.putfh(file).add<wire::Getxattr>({std::string(name)}, 12 + kLargestXattr);
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  auto results = answer->take<wire::Getxattr>();
  if (!results) {
    co_return FileError{EIO};
  }
  co_return std::move(results->value);
}

AsyncResult<std::vector<std::string>> V4Protocol::list_xattrs(const Caller& caller,
                                                              const FileHandle& file) {
  const auto max_size =
      static_cast<std::uint32_t>(std::min<std::size_t>(kLargestXattr, page_size()));
  std::vector<std::string> names;
  std::size_t total = 0;
  for (std::uint64_t cookie = 0; total <= kLargestXattr;) {
    Compound compound(wire::Opcode::listxattrs);
    compound.putfh(file).add<wire::Listxattrs>({cookie, max_size}, 8 + max_size);
    FileResult<CompoundResult> answer = co_await ask(caller, compound);
    if (!answer) {
      co_return answer.error();
    }
    auto results = answer->take<wire::Listxattrs>();
    if (!results || (results->names.empty() && !results->eof)) {
      co_return FileError{EIO};
    }
    for (auto& name : results->names) {
      if (name.text.empty() || name.text.find('\0') != std::string::npos) {
        co_return FileError{EIO};
      }
      total += name.text.size() + 1;
      names.push_back(std::move(name.text));
    }
    if (results->eof && total <= kLargestXattr) {
      co_return names;
    }
    cookie = results->cookie;
  }
  co_return FileError{E2BIG};
}

AsyncResult<MaybeAttributes> V4Protocol::set_xattr(const Caller& caller, const FileHandle& file,
                                                   std::string_view name, std::string_view value,
                                                   XattrMode mode) {
  const wire::SetxattrOption how = mode == XattrMode::create    ? wire::SetxattrOption::create
                                   : mode == XattrMode::replace ? wire::SetxattrOption::replace
                                                                : wire::SetxattrOption::either;
  Compound compound(wire::Opcode::setxattr, CacheThis::yes);
  compound.putfh(file).add<wire::Setxattr>({how, std::string(name), std::string(value)});
  add_getattr(compound.then_optional());
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
  co_return after_xattr_change<wire::Setxattr>(answer);
}

AsyncResult<MaybeAttributes> V4Protocol::remove_xattr(const Caller& caller, const FileHandle& file,
                                                      std::string_view name) {
  Compound compound(wire::Opcode::removexattr, CacheThis::yes);
  add_getattr(compound.putfh(file).add<wire::Removexattr>({std::string(name)}).then_optional());
  FileResult<CompoundResult> answer = co_await ask(caller, compound);
  if (!answer && answer.error().retransmitted && answer.error().number == ENODATA) {
    co_return MaybeAttributes();  // Its first run removed it.
  }
  co_return after_xattr_change<wire::Removexattr>(answer);
}

}  // namespace rpcrdma::client::v4
