// CREATE, MKDIR, SYMLINK, MKNOD, REMOVE, RMDIR, RENAME and LINK (RFC 1813 §3.3).

#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::server {
namespace {

using storage::FileType;
using storage::NewFile;

v3::CreateResults make(const Context& call, const v3::DirOpArgs& place, const NewFile& wanted) {
  const auto created = call.store.create(call.caller, place.dir.bytes(), place.name, wanted);
  if (!created) {
    return failed<v3::CreateResults>(created.error());
  }
  return {.file = to_wire(created->file.handle),
          .attributes = to_wire(created->file.attributes),
          .dir_wcc = to_wire(created->directory)};
}

v3::CreateResults make_file(const Context& call, const v3::CreateArguments& arguments) {
  NewFile wanted{.attributes = from_wire(arguments.attributes), .verifier = arguments.createverf};
  if (arguments.mode == v3::CreateMode::unchecked) {
    wanted.if_exists = NewFile::IfExists::reuse;
  } else if (arguments.mode == v3::CreateMode::exclusive) {
    wanted.if_exists = NewFile::IfExists::match_verifier;
  }
  return make(call, arguments.where, wanted);
}

v3::CreateResults make_directory(const Context& call, const v3::MkdirArguments& arguments) {
  return make(call, arguments.where,
              {.type = FileType::directory, .attributes = from_wire(arguments.attributes)});
}

v3::CreateResults make_symlink(const Context& call, const v3::SymlinkArguments& arguments) {
  return make(call, arguments.where,
              {.type = FileType::symlink,
               .attributes = from_wire(arguments.attributes),
               .link_text = std::string(storage::as_text(arguments.target.bytes()))});
}

v3::CreateResults make_special(const Context& call, const v3::MknodArguments& arguments) {
  const FileType type = from_wire(arguments.type);
  if (type == FileType::regular || type == FileType::directory || type == FileType::symlink) {
    return {.status = nfs::Status::badtype};
  }
  return make(call, arguments.where,
              {.type = type,
               .attributes = from_wire(arguments.attributes),
               .device = {arguments.spec.major_number, arguments.spec.minor_number}});
}

v3::WccResults removed(const storage::Outcome<storage::Transition>& directory) {
  return directory ? v3::WccResults{.wcc = to_wire(*directory)}
                   : failed<v3::WccResults>(directory.error());
}

v3::WccResults remove_file(const Context& call, const v3::DirOpArgs& place) {
  return removed(call.store.remove_file(call.caller, place.dir.bytes(), place.name));
}

v3::WccResults remove_directory(const Context& call, const v3::DirOpArgs& place) {
  return removed(call.store.remove_directory(call.caller, place.dir.bytes(), place.name));
}

v3::RenameResults rename_file(const Context& call, const v3::RenameArguments& arguments) {
  const auto& [from, to] = arguments;
  const auto renamed =
      call.store.rename(call.caller, from.dir.bytes(), from.name, to.dir.bytes(), to.name);
  if (!renamed) {
    return failed<v3::RenameResults>(renamed.error());
  }
  return {.fromdir_wcc = to_wire(renamed->from), .todir_wcc = to_wire(renamed->to)};
}

v3::LinkResults link_file(const Context& call, const v3::LinkArguments& arguments) {
  const auto& [file, place] = arguments;
  const auto linked = call.store.link(call.caller, file.bytes(), place.dir.bytes(), place.name);
  if (!linked) {
    return failed<v3::LinkResults>(linked.error());
  }
  return {.attributes = to_wire(linked->file), .linkdir_wcc = to_wire(linked->directory)};
}

}  // namespace

void add_v3_names(Program& program, Backend& backend) {
  add<v3::Create>(program, backend, Runs::once, make_file);
  add<v3::Mkdir>(program, backend, Runs::once, make_directory);
  add<v3::Symlink>(program, backend, Runs::once, make_symlink);
  add<v3::Mknod>(program, backend, Runs::once, make_special);
  add<v3::Remove>(program, backend, Runs::once, remove_file);
  add<v3::Rmdir>(program, backend, Runs::once, remove_directory);
  add<v3::Rename>(program, backend, Runs::once, rename_file);
  add<v3::Link>(program, backend, Runs::once, link_file);
}

}  // namespace rpcrdma::server
