// CREATE, MKDIR, SYMLINK, MKNOD, REMOVE, RMDIR, RENAME and LINK (RFC 1813 §3.3).

#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::server {
namespace {

using storage::FileType;
using storage::NewFile;

v3::CreateResults make(const ProcedureContext& call, const v3::DirOpArgs& where,
                       const NewFile& wanted) {
  const auto created = call.store.create(call.caller, where.dir.bytes(), where.name, wanted);
  if (!created) {
    return failed<v3::CreateResults>(created.error());
  }
  return {.file = to_wire(created->file.handle),
          .attributes = to_wire(created->file.attributes),
          .dir_wcc = to_wire(created->directory)};
}

v3::CreateResults proc_create(const ProcedureContext& call, const v3::CreateArguments& arguments) {
  NewFile wanted{.attributes = from_wire(arguments.attributes), .verifier = arguments.createverf};
  if (arguments.mode == v3::CreateMode::unchecked) {
    wanted.if_exists = NewFile::IfExists::reuse;
  } else if (arguments.mode == v3::CreateMode::exclusive) {
    wanted.if_exists = NewFile::IfExists::match_verifier;
  }
  return make(call, arguments.where, wanted);
}

v3::CreateResults proc_mkdir(const ProcedureContext& call, const v3::MkdirArguments& arguments) {
  return make(call, arguments.where,
              {.type = FileType::directory, .attributes = from_wire(arguments.attributes)});
}

v3::CreateResults proc_symlink(const ProcedureContext& call,
                               const v3::SymlinkArguments& arguments) {
  return make(call, arguments.where,
              {.type = FileType::symlink,
               .attributes = from_wire(arguments.attributes),
               .link_text = std::string(storage::as_text(arguments.target.bytes()))});
}

v3::CreateResults proc_mknod(const ProcedureContext& call, const v3::MknodArguments& arguments) {
  const FileType type = from_wire(arguments.type);
  if (type == FileType::regular || type == FileType::directory || type == FileType::symlink) {
    return {.status = nfs::Status::badtype};
  }
  return make(call, arguments.where,
              {.type = type,
               .attributes = from_wire(arguments.attributes),
               .device = {arguments.spec.major_number, arguments.spec.minor_number}});
}

v3::WccResults removed(const storage::ErrnoOr<storage::Wcc>& directory) {
  return directory ? v3::WccResults{.wcc = to_wire(*directory)}
                   : failed<v3::WccResults>(directory.error());
}

v3::WccResults proc_remove(const ProcedureContext& call, const v3::DirOpArgs& where) {
  return removed(call.store.remove_file(call.caller, where.dir.bytes(), where.name));
}

v3::WccResults proc_rmdir(const ProcedureContext& call, const v3::DirOpArgs& where) {
  return removed(call.store.remove_directory(call.caller, where.dir.bytes(), where.name));
}

v3::RenameResults proc_rename(const ProcedureContext& call, const v3::RenameArguments& arguments) {
  const auto& [from, to] = arguments;
  const auto renamed =
      call.store.rename(call.caller, from.dir.bytes(), from.name, to.dir.bytes(), to.name);
  if (!renamed) {
    return failed<v3::RenameResults>(renamed.error());
  }
  return {.fromdir_wcc = to_wire(renamed->from), .todir_wcc = to_wire(renamed->to)};
}

v3::LinkResults proc_link(const ProcedureContext& call, const v3::LinkArguments& arguments) {
  const auto& [file, where] = arguments;
  const auto linked = call.store.link(call.caller, file.bytes(), where.dir.bytes(), where.name);
  if (!linked) {
    return failed<v3::LinkResults>(linked.error());
  }
  return {.attributes = to_wire(linked->file), .linkdir_wcc = to_wire(linked->directory)};
}

}  // namespace

void add_v3_names(Program& program, Backend& backend) {
  add<v3::Create>(program, backend, Idempotency::non_idempotent, proc_create);
  add<v3::Mkdir>(program, backend, Idempotency::non_idempotent, proc_mkdir);
  add<v3::Symlink>(program, backend, Idempotency::non_idempotent, proc_symlink);
  add<v3::Mknod>(program, backend, Idempotency::non_idempotent, proc_mknod);
  add<v3::Remove>(program, backend, Idempotency::non_idempotent, proc_remove);
  add<v3::Rmdir>(program, backend, Idempotency::non_idempotent, proc_rmdir);
  add<v3::Rename>(program, backend, Idempotency::non_idempotent, proc_rename);
  add<v3::Link>(program, backend, Idempotency::non_idempotent, proc_link);
}

}  // namespace rpcrdma::server
