// Extended attributes (RFC 8276 §8.4).

#include <algorithm>

#include "nfs/v4/properties.hpp"
#include "server/service/dispatch.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/registration.hpp"

namespace rpcrdma::server::v4 {
namespace {

Status xattr_failure(storage::Errno why) {
  switch (why.number) {
    case ENODATA:
      return Status::noxattr;
    case E2BIG:
    case ERANGE:
      return Status::xattr2big;
    case EISDIR:  // A pseudo directory.
      return Status::notsupp;
    default:
      return to_status(why);
  }
}

wire::ChangeResults xattr_changed(Compound& call, const storage::ErrnoOr<storage::Wcc>& file) {
  if (!file) {
    return {.status = xattr_failure(file.error())};
  }
  call.current_fh.attributes = file->after;
  return {.cinfo = change_info_of(*file)};
}

wire::Getxattr::Results op_getxattr(Compound& call, const wire::NameArguments& arguments) {
  auto value = call.store.xattr(call.caller, call.current_fh.bytes(), arguments.name);
  if (!value) {
    return {.status = xattr_failure(value.error())};
  }
  return {.value = std::move(*value)};
}

// Both list the modes in the same order.
static_assert(static_cast<unsigned>(storage::XattrMode::replace) ==
              static_cast<unsigned>(wire::SetxattrOption::replace));

wire::ChangeResults op_setxattr(Compound& call, const wire::Setxattr::Arguments& arguments) {
  const auto mode = static_cast<storage::XattrMode>(arguments.option);
  return xattr_changed(call, call.store.set_xattr(call.caller, call.current_fh.bytes(),
                                                  arguments.key, arguments.value, mode));
}

wire::ChangeResults op_removexattr(Compound& call, const wire::NameArguments& arguments) {
  return xattr_changed(
      call, call.store.remove_xattr(call.caller, call.current_fh.bytes(), arguments.name));
}

/// A cookie counts the names that have been given.
wire::Listxattrs::Results op_listxattrs(Compound& call,
                                        const wire::Listxattrs::Arguments& arguments) {
  auto names = call.store.xattr_names(call.caller, call.current_fh.bytes());
  if (!names) {
    return {.status = xattr_failure(names.error())};
  }
  if (arguments.cookie > names->size()) {
    return {.status = Status::bad_cookie};
  }
  wire::Listxattrs::Results results{.cookie = arguments.cookie};
  const std::size_t room = std::min(std::size_t{arguments.maxcount} + 4, call.reply_space);
  std::size_t size = nfs::encoded_size(results);
  for (; results.cookie < names->size(); ++results.cookie) {
    std::string& name = (*names)[results.cookie];
    size += 4 + xdr_padded(name.size());
    if (size > room) {
      break;
    }
    results.names.push_back({std::move(name)});
  }
  results.eof = results.cookie == names->size();
  if (results.names.empty() && size > room) {
    results.status = Status::toosmall;
  }
  return results;
}

}  // namespace

void add_xattr_operations(Operations& operations) {
  operations.add<wire::Getxattr>(Needs::current, Effect::read_only, op_getxattr);
  operations.add<wire::Setxattr>(Needs::current, Effect::modifies, op_setxattr);
  operations.add<wire::Listxattrs>(Needs::current, Effect::read_only, op_listxattrs);
  operations.add<wire::Removexattr>(Needs::current, Effect::modifies, op_removexattr);
}

}  // namespace rpcrdma::server::v4
