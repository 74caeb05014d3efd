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
Outcome<MaybeAttributes> after_xattr_change(Outcome<Answer>& answer) {
  if (!answer) {
    return answer.error();
  }
  const auto results = answer->take<Operation>();
  return results ? take_attributes(*answer, results->cinfo) : std::nullopt;
}

}  // namespace

Pending<Attributes> V4Protocol::get_attributes(const Caller& caller, const Handle& file) {
  Compound compound(wire::Opcode::getattr);
  describe(compound.on(file));
  Outcome<Answer> answer = co_await ask(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const MaybeAttributes attributes = take_attributes(*answer);
  co_return attributes ? Outcome<Attributes>(*attributes) : Failure{EIO};
}

Pending<MaybeAttributes> V4Protocol::set_attributes(const Caller& caller, const Handle& file,
                                                    const AttributeChanges& changes, Fence fence) {
  const Builder build = [&](const wire::Stateid&, const wire::Stateid& state) {
    Compound compound(wire::Opcode::setattr, Runs::once);
    note_version(compound.on(file));
    describe(compound.add<wire::Setattr>({state, to_wire(changes)}).then_if_possible());
    return compound;
  };
  Caller writer = caller;
  writer.open_state = changes.size ? caller.open_state : 0;
  const Through through{.writer = &writer};
  Outcome<Answer> answer = co_await ask_through(through, build, std::move(fence));
  if (!answer) {
    co_return answer.error();
  }
  const std::optional<std::uint64_t> before = take_version(*answer);
  (void)answer->take<wire::Setattr>();
  co_return take_attributes(*answer, before);
}

Pending<Granted> V4Protocol::access(const Caller& caller, const Handle& file, bool is_directory) {
  Compound compound(wire::Opcode::access);
  describe(compound.on(file).add<wire::Access>({v3::access_to_ask(is_directory)}));
  Outcome<Answer> answer = co_await ask(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Access>();
  if (!results) {
    co_return Failure{EIO};
  }
  co_return Granted{v3::rights_from_access(results->access, is_directory),
                    take_attributes(*answer)};
}

Pending<Space> V4Protocol::space(const Caller& caller, const Handle& file) {
  using enum wire::Attribute;
  Compound compound(wire::Opcode::getattr);
  compound.on(file).add<wire::Getattr>(
      {files_free, files_total, space_avail, space_free, space_total}, 128);
  Outcome<Answer> answer = co_await ask(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  const auto results = answer->take<wire::Getattr>();
  if (!results) {
    co_return Failure{EIO};
  }
  const wire::Fattr& sent = results->attributes;
  co_return Space{sent.space_total.value_or(0), sent.space_free.value_or(0),
                  sent.space_avail.value_or(0), sent.files_total.value_or(0),
                  sent.files_free.value_or(0)};
}

bool V4Protocol::suits_side_programs(const Handle& file) const {
  return traits_.takes_side_programs && file.size() <= nfs::v3::FileHandle::kCapacity;
}

// NFSACL's attributes have no `change`, so they cannot be set beside those of version 4.

Pending<AclsRead> V4Protocol::get_acls(const Caller& caller, const Handle& file) {
  if (!suits_side_programs(file)) {
    co_return Failure{EOPNOTSUPP};
  }
  Outcome<AclsRead> read = co_await side_programs_->get_acls(caller, file);
  if (read) {
    read->attributes.reset();
  }
  co_return read;
}

Pending<MaybeAttributes> V4Protocol::set_acls(const Caller& caller, const Handle& file,
                                              const Attributes& attributes, const Acls& acls) {
  if (!suits_side_programs(file)) {
    co_return Failure{EOPNOTSUPP};
  }
  const auto changed = co_await side_programs_->set_acls(caller, file, attributes, acls);
  co_return changed ? MaybeAttributes() : changed;
}

/// Only our own server has this program, and its `change` is the version that version 3 gives.
Pending<std::vector<PlainFile>> V4Protocol::find_plain(const Caller& caller,
                                                       const Handle& directory,
                                                       std::span<const std::string> names) {
  if (!suits_side_programs(directory)) {
    co_return Failure{EOPNOTSUPP};
  }
  auto files = co_await side_programs_->find_plain(caller, directory, names);
  if (files) {
    std::erase_if(*files, [](const PlainFile& file) {
      return may_be_clamped(file.attributes.accessed) || may_be_clamped(file.attributes.modified);
    });
  }
  co_return files;
}

Pending<std::string> V4Protocol::get_xattr(const Caller& caller, const Handle& file,
                                           std::string_view name) {
  Compound compound(wire::Opcode::getxattr);
  compound.on(file).add<wire::Getxattr>({std::string(name)}, 12 + kLargestXattr);
  Outcome<Answer> answer = co_await ask(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  auto results = answer->take<wire::Getxattr>();
  if (!results) {
    co_return Failure{EIO};
  }
  co_return std::move(results->value);
}

Pending<std::vector<std::string>> V4Protocol::list_xattrs(const Caller& caller,
                                                          const Handle& file) {
  const auto max_size =
      static_cast<std::uint32_t>(std::min<std::size_t>(kLargestXattr, page_size()));
  std::vector<std::string> names;
  std::size_t total = 0;
  for (std::uint64_t cookie = 0; total <= kLargestXattr;) {
    Compound compound(wire::Opcode::listxattrs);
    compound.on(file).add<wire::Listxattrs>({cookie, max_size}, 8 + max_size);
    Outcome<Answer> answer = co_await ask(caller, compound);
    if (!answer) {
      co_return answer.error();
    }
    auto results = answer->take<wire::Listxattrs>();
    if (!results || (results->names.empty() && !results->eof)) {
      co_return Failure{EIO};
    }
    for (auto& name : results->names) {
      if (name.text.empty() || name.text.find('\0') != std::string::npos) {
        co_return Failure{EIO};
      }
      total += name.text.size() + 1;
      names.push_back(std::move(name.text));
    }
    if (results->eof && total <= kLargestXattr) {
      co_return names;
    }
    cookie = results->cookie;
  }
  co_return Failure{E2BIG};
}

Pending<MaybeAttributes> V4Protocol::set_xattr(const Caller& caller, const Handle& file,
                                               std::string_view name, std::string_view value,
                                               XattrMode mode) {
  const wire::SetxattrOption how = mode == XattrMode::create    ? wire::SetxattrOption::create
                                   : mode == XattrMode::replace ? wire::SetxattrOption::replace
                                                                : wire::SetxattrOption::either;
  Compound compound(wire::Opcode::setxattr, Runs::once);
  compound.on(file).add<wire::Setxattr>({how, std::string(name), std::string(value)});
  describe(compound.then_if_possible());
  Outcome<Answer> answer = co_await ask(caller, compound);
  co_return after_xattr_change<wire::Setxattr>(answer);
}

Pending<MaybeAttributes> V4Protocol::remove_xattr(const Caller& caller, const Handle& file,
                                                  std::string_view name) {
  Compound compound(wire::Opcode::removexattr, Runs::once);
  describe(compound.on(file).add<wire::Removexattr>({std::string(name)}).then_if_possible());
  Outcome<Answer> answer = co_await ask(caller, compound);
  if (!answer && answer.error().resent && answer.error().number == ENODATA) {
    co_return MaybeAttributes();  // Its first run removed it.
  }
  co_return after_xattr_change<wire::Removexattr>(answer);
}

}  // namespace rpcrdma::client::v4
