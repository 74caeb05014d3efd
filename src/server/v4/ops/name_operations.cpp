// CREATE, REMOVE, RENAME and LINK (RFC 8881 §18).

#include "nfs/v4/names.hpp"
#include "server/service/dispatch.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/families.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::server::v4 {
namespace {

Status check_creation(const wire::Create::Arguments& arguments) {
  if (arguments.type <= wire::FileType::regular || arguments.type > wire::FileType::fifo) {
    return Status::badtype;
  }
  if (arguments.type == wire::FileType::symlink && arguments.linkdata.empty()) {
    return Status::inval;
  }
  return arguments.linkdata.size() < wire::kMaxPath ? check_name(arguments.name)
                                                    : Status::nametoolong;
}

wire::Create::Results create_name(Compound& call, const wire::Create::Arguments& arguments) {
  const Status checked = check_creation(arguments);
  const auto settings = checked == Status::ok ? settings_from(arguments.attributes) : checked;
  if (!settings) {
    return {.status = settings.error()};
  }
  const auto created = call.store.create(
      call.caller, call.current.bytes(), arguments.name,
      {.type = static_cast<storage::FileType>(static_cast<unsigned>(arguments.type) - 1),
       .attributes = settings->changes,
       .umask = settings->umask,
       .link_text = std::string(storage::as_text(arguments.linkdata.bytes())),
       .device = {arguments.devdata.major_number, arguments.devdata.minor_number}});
  if (!created) {
    return {.status = directory_failure(call, call.current, created.error())};
  }
  // A client that wants the directory's attributes too comes back to it by RESTOREFH.
  if (call.saved.handle == call.current.handle) {
    call.saved.attributes = created->directory.after;
  }
  call.current = place_of(created->file);
  return {.cinfo = change_of(created->directory), .attrset = settings->set};
}

wire::ChangeResults remove_name(Compound& call, const wire::NameArguments& arguments) {
  if (const Status status = check_name(arguments.name); status != Status::ok) {
    return {.status = status};
  }
  auto directory = call.store.remove_file(call.caller, call.current.bytes(), arguments.name);
  if (!directory && directory.error().number == EISDIR) {
    directory = call.store.remove_directory(call.caller, call.current.bytes(), arguments.name);
  }
  if (!directory) {
    return {.status = to_status(directory.error())};
  }
  call.current.attributes = directory->after;
  return {.cinfo = change_of(*directory)};
}

wire::Rename::Results rename_name(Compound& call, const wire::Rename::Arguments& arguments) {
  for (const Status status : {check_name(arguments.oldname), check_name(arguments.newname)}) {
    if (status != Status::ok) {
      return {.status = status};
    }
  }
  const auto renamed = call.store.rename(call.caller, call.saved.bytes(), arguments.oldname,
                                         call.current.bytes(), arguments.newname);
  if (!renamed) {
    return {.status = to_status(renamed.error())};
  }
  call.saved.attributes = renamed->from.after;
  call.current.attributes = renamed->to.after;
  return {.source_cinfo = change_of(renamed->from), .target_cinfo = change_of(renamed->to)};
}

wire::ChangeResults link_name(Compound& call, const wire::NameArguments& arguments) {
  if (const Status status = check_name(arguments.name); status != Status::ok) {
    return {.status = status};
  }
  const auto linked =
      call.store.link(call.caller, call.saved.bytes(), call.current.bytes(), arguments.name);
  if (!linked && linked.error().number == EPERM) {
    const auto source = call.store.attributes(call.caller, call.saved.bytes());
    return {.status = source && source->type == storage::FileType::directory ? Status::isdir
                                                                             : Status::perm};
  }
  if (!linked) {
    return {.status = directory_failure(call, call.current, linked.error())};
  }
  call.saved.attributes = linked->file;
  call.current.attributes = linked->directory.after;
  return {.cinfo = change_of(linked->directory)};
}

}  // namespace

void add_name_operations(Operations& operations) {
  operations.add<wire::Create>(Needs::current, Effect::changes, create_name);
  operations.add<wire::Remove>(Needs::current, Effect::changes, remove_name);
  operations.add<wire::Rename>(Needs::both, Effect::changes, rename_name);
  operations.add<wire::Link>(Needs::both, Effect::changes, link_name);
}

}  // namespace rpcrdma::server::v4
