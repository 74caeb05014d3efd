// CREATE, REMOVE, RENAME and LINK (RFC 8881 §18).

#include "nfs/v4/names.hpp"
#include "server/service/dispatch.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/registration.hpp"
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

wire::Create::Results op_create(Compound& call, const wire::Create::Arguments& arguments) {
  const Status checked = check_creation(arguments);
  const auto to_set = checked == Status::ok ? attributes_to_set(arguments.attributes) : checked;
  if (!to_set) {
    return {.status = to_set.error()};
  }
  const auto created = call.store.create(
      call.caller, call.current_fh.bytes(), arguments.name,
      {.type = static_cast<storage::FileType>(static_cast<unsigned>(arguments.type) - 1),
       .attributes = to_set->changes,
       .umask = to_set->umask,
       .link_text = std::string(storage::as_text(arguments.linkdata.bytes())),
       .device = {arguments.devdata.major_number, arguments.devdata.minor_number}});
  if (!created) {
    return {.status = directory_failure(call, call.current_fh, created.error())};
  }
  // A client that wants the directory's attributes too comes back to it by RESTOREFH.
  if (call.saved_fh.handle == call.current_fh.handle) {
    call.saved_fh.attributes = created->directory.after;
  }
  call.current_fh = fh_of(created->file);
  return {.cinfo = change_info_of(created->directory), .attrset = to_set->set};
}

wire::ChangeResults op_remove(Compound& call, const wire::NameArguments& arguments) {
  if (const Status status = check_name(arguments.name); status != Status::ok) {
    return {.status = status};
  }
  auto directory = call.store.remove_file(call.caller, call.current_fh.bytes(), arguments.name);
  if (!directory && directory.error().number == EISDIR) {
    directory = call.store.remove_directory(call.caller, call.current_fh.bytes(), arguments.name);
  }
  if (!directory) {
    return {.status = to_status(directory.error())};
  }
  call.current_fh.attributes = directory->after;
  return {.cinfo = change_info_of(*directory)};
}

wire::Rename::Results op_rename(Compound& call, const wire::Rename::Arguments& arguments) {
  for (const Status status : {check_name(arguments.oldname), check_name(arguments.newname)}) {
    if (status != Status::ok) {
      return {.status = status};
    }
  }
  const auto renamed = call.store.rename(call.caller, call.saved_fh.bytes(), arguments.oldname,
                                         call.current_fh.bytes(), arguments.newname);
  if (!renamed) {
    return {.status = to_status(renamed.error())};
  }
  call.saved_fh.attributes = renamed->from.after;
  call.current_fh.attributes = renamed->to.after;
  return {.source_cinfo = change_info_of(renamed->from),
          .target_cinfo = change_info_of(renamed->to)};
}

wire::ChangeResults op_link(Compound& call, const wire::NameArguments& arguments) {
  if (const Status status = check_name(arguments.name); status != Status::ok) {
    return {.status = status};
  }
  const auto linked =
      call.store.link(call.caller, call.saved_fh.bytes(), call.current_fh.bytes(), arguments.name);
  if (!linked && linked.error().number == EPERM) {
    const auto source = call.store.attributes(call.caller, call.saved_fh.bytes());
    return {.status = source && source->type == storage::FileType::directory ? Status::isdir
                                                                             : Status::perm};
  }
  if (!linked) {
    return {.status = directory_failure(call, call.current_fh, linked.error())};
  }
  call.saved_fh.attributes = linked->file;
  call.current_fh.attributes = linked->directory.after;
  return {.cinfo = change_info_of(linked->directory)};
}

}  // namespace

void add_name_operations(Operations& operations) {
  operations.add<wire::Create>(Needs::current, Effect::modifies, op_create);
  operations.add<wire::Remove>(Needs::current, Effect::modifies, op_remove);
  operations.add<wire::Rename>(Needs::both, Effect::modifies, op_rename);
  operations.add<wire::Link>(Needs::both, Effect::modifies, op_link);
}

}  // namespace rpcrdma::server::v4
