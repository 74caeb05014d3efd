// NFS version 3, and the programs that go with it.

#include "liar/server_model.hpp"
#include "nfs/v3/acl_hints.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/nfsacl.hpp"
#include "nfs/v3/procedures.hpp"

namespace rpcrdma::liar {
namespace {

namespace v3 = nfs::v3;

class Version3Call {
 public:
  Version3Call(ServerModel& model, const Message& arguments)
      : model_(model), arguments_(arguments) {}

  std::optional<Message> of_nfs(std::uint32_t procedure) {
    using namespace v3;
    switch (procedure) {
      case Getattr::kNumber:
        return nfs::encode(GetattrResults{.attributes = describe(subject())});
      case Lookup::kNumber:
        return nfs::encode(lookup(take<DirOpArgs>()));
      case Access::kNumber:
        return nfs::encode(AccessResults{.attributes = describe(subject()), .access = 0x3f});
      case Readlink::kNumber:
        return nfs::encode(
            ReadlinkResults{.target = Buffer::copy_of(bytes_of(model_.claims.link_target))});
      case Read::kNumber:
        return nfs::encode(read(take<RangeArguments>()));
      case Write::kNumber:
        return nfs::encode(write(take<WriteArguments>()));
      case Commit::kNumber:
        return nfs::encode(CommitResults{.file_wcc = change(), .writeverf = model_.verifier()});
      case Create::kNumber:
      case Mkdir::kNumber:
      case Symlink::kNumber:
      case Mknod::kNumber:
        return nfs::encode(make(take<DirOpArgs>()));
      case Setattr::kNumber:
      case Remove::kNumber:
      case Rmdir::kNumber:
        return nfs::encode(WccResults{.wcc = change()});
      case Rename::kNumber:
        return nfs::encode(RenameResults{.fromdir_wcc = change()});
      case Link::kNumber:
        return nfs::encode(LinkResults{.attributes = change().after});
      case Readdir::kNumber:
        return nfs::encode(list<Entry>());
      case Readdirplus::kNumber:
        return nfs::encode(list<EntryPlus>());
      case Fsstat::kNumber:
        return nfs::encode(FsstatResults{.tbytes = model_.claims.size});
      case Fsinfo::kNumber:
        return nfs::encode(FsinfoResults{.rtmax = model_.claims.transfer_size,
                                         .wtmax = model_.claims.transfer_size});
      default:
        return std::nullopt;
    }
  }

  /// Only the file "g" has an ACL.
  Message of_getacl() const {
    const nfs::acl3::List list{5, {{1, 0, 7}, {2, 9, 5}, {4, 0, 5}, {0x10, 0, 7}, {0x20, 0, 5}}};
    return nfs::encode(nfs::acl3::GetaclResults{
        .attributes = describe(subject()),
        .secattr = {nfs::acl3::kFullMask, subject() == "g" ? list : nfs::acl3::List()}});
  }

  Message of_hints() const {
    const auto asked = take<nfs::acl_hints::FindPlainArguments>();
    return nfs::encode(
        nfs::acl_hints::FindPlainResults{.files = {{0, describe(asked.names[0].text)}}});
  }

 private:
  /// The start of the arguments. The client's own always decode.
  template <typename Value>
  Value take() const {
    return nfs::decode<Value>(arguments_).value();
  }

  std::string subject() const { return text_of(take<v3::FileHandle>()); }

  v3::Fattr describe(const std::string& handle) const {
    return {.type = model_.type_of(handle),
            .mode = 0755,
            .nlink = 1,
            .size = model_.claims.size,
            .fileid = ServerModel::id_of(handle),
            .ctime = {static_cast<std::uint32_t>(model_.claims.seconds), model_.changes}};
  }

  v3::WccData change() {
    const v3::WccAttr before{.ctime = describe(subject()).ctime};
    ++model_.changes;
    return {before, describe(subject())};
  }

  v3::LookupResults lookup(const v3::DirOpArgs& place) const {
    const std::string handle = model_.handle_of(place.name);
    return {place.name == "missing" ? nfs::Status::noent : nfs::Status::ok,
            v3::FileHandle(bytes_of(handle)), describe(handle), describe(subject())};
  }

  v3::CreateResults make(const v3::DirOpArgs& place) {
    const std::string handle = model_.handle_of(place.name);
    return {nfs::Status::ok, v3::FileHandle(bytes_of(handle)), describe(handle), change()};
  }

  v3::ReadResults read(const v3::RangeArguments& range) {
    Buffer data = model_.read(range.offset, range.count);
    const auto count = static_cast<std::uint32_t>(data.size());
    return {nfs::Status::ok, describe(subject()), count, model_.ends_at(range.offset + count),
            std::move(data)};
  }

  v3::WriteResults write(const v3::WriteArguments& sent) {
    return {nfs::Status::ok, change(), model_.claims.write_size.value_or(sent.count),
            model_.stability_for(sent.stable), model_.verifier()};
  }

  template <typename Item>
  v3::DirListResults<Item> list() const {
    const ServerModel::Page page = model_.page_after(take<v3::ReaddirArguments>().cookie);
    v3::DirListResults<Item> listing{.dir_attributes = describe(subject()), .eof = page.last};
    for (const auto& [name, cookie] : page.entries) {
      const std::string handle = model_.handle_of(name);
      const v3::Entry entry{ServerModel::id_of(handle), name, cookie};
      if constexpr (std::is_same_v<Item, v3::Entry>) {
        listing.entries.push_back(entry);
      } else {
        listing.entries.push_back({entry, describe(handle), v3::FileHandle(bytes_of(handle))});
      }
    }
    return listing;
  }

  ServerModel& model_;
  const Message& arguments_;
};

}  // namespace

std::optional<Message> answer_v3(ServerModel& model, std::uint32_t program, std::uint32_t procedure,
                                 const Message& arguments, const Editor& edit) {
  Version3Call call(model, arguments);
  std::optional<Message> results;
  std::uint32_t topic = procedure;
  if (program == v3::kProgram) {
    results = call.of_nfs(procedure);
  } else if (program == nfs::mount3::kProgram) {
    topic = kMountTopic;
    results = nfs::encode(nfs::mount3::MountResults{
        .fhandle = v3::FileHandle(bytes_of(kRootHandle)), .auth_flavors = {nfs::mount3::kAuthSys}});
  } else if (program == nfs::acl3::kProgram) {
    const bool gets = procedure == nfs::acl3::Getacl::kNumber;
    topic = gets ? kGetaclTopic : kSetaclTopic;
    results = gets ? call.of_getacl() : nfs::encode(nfs::acl3::SetaclResults());
  } else if (program == nfs::acl_hints::kProgram &&
             procedure == nfs::acl_hints::IdMapping::kNumber) {
    topic = kIdMappingTopic;
    results = nfs::encode(nfs::acl_hints::IdMappingResults());
  } else if (program == nfs::acl_hints::kProgram) {
    topic = kHintsTopic;
    results = call.of_hints();
  }
  if (results) {
    edit(topic, *results);
  }
  return results;
}

}  // namespace rpcrdma::liar
