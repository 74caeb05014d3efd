// NFS version 4. It knows its session and its stateids when it sees them, and checks no more.

#include <map>

#include "liar/server_model.hpp"
#include "nfs/v4/operations.hpp"

namespace rpcrdma::liar {
namespace {

namespace v4 = nfs::v4;
using nfs::Status;

/// One COMPOUND.
struct Run {
  v4::Fattr describe(const std::string& handle) const {
    return {.supported_attrs = {{v4::Attribute::mode_umask, v4::Attribute::xattr_support}},
            .type = static_cast<v4::FileType>(model.type_of(handle)),
            .change = model.changes,
            .size = model.claims.size,
            .lease_time = model.claims.lease_seconds,
            .filehandle = v4::FileHandle(bytes_of(handle)),
            .fileid = ServerModel::id_of(handle),
            .maxread = model.claims.transfer_size,
            .maxwrite = model.claims.transfer_size,
            .mode = 0755,
            .numlinks = 1,
            .owner = v4::Principal{"1000"},
            .time_metadata = v4::Time{model.claims.seconds, model.changes}};
  }

  v4::ChangeInfo change() const {
    ++model.changes;
    return {true, model.changes - 1, model.changes};
  }

  v4::Stateid new_state() const {
    return {1, {model.stateid_epoch, static_cast<std::uint32_t>(++model.last_id)}};
  }

  Status check(const v4::Stateid& id) const {
    return id.other.high == 0 || id.other.high == model.stateid_epoch ? Status::ok
                                                                      : Status::bad_stateid;
  }

  v4::OpenDelegation delegate(const v4::Open::Arguments& open) const {
    using enum Claims::Delegates;
    const bool is_asked = (open.share_access & v4::kWantMask) != v4::kWantNoDeleg &&
                          !model.delegations.contains(current);
    if (model.claims.delegates == never || (model.claims.delegates == when_asked && !is_asked)) {
      return {};
    }
    const bool writes = (open.share_access & v4::kShareWrite) != 0;
    return {writes ? v4::DelegationType::write : v4::DelegationType::read,
            model.delegations[current] = new_state()};
  }

  ServerModel& model;
  XdrReader arguments;
  std::string current;
  std::string saved;
};

class Operations {
 public:
  Operations() {
    add_sessions();
    add_names();
    add_properties();
    add_contents();
    add_state();
  }

  Message run(v4::Opcode opcode, Run& compound) const { return handlers_.at(opcode)(compound); }

 private:
  template <typename Operation, typename Handler>
  void on(Handler handler) {
    handlers_[Operation::kNumber] = [handler](Run& run) {
      const auto arguments = nfs::decode<typename Operation::Arguments>(run.arguments).value();
      typename Operation::Results results;
      handler(run, arguments, results);
      return nfs::encode(results);
    };
  }

  template <typename... Operation>
  void agree_to() {
    (on<Operation>([](Run&, auto&, auto&) {}), ...);
  }

  template <typename... Operation>
  void change_on() {
    (on<Operation>([](Run& run, auto&, auto& out) { out.cinfo = run.change(); }), ...);
  }

  void add_sessions() {
    agree_to<v4::DestroySession, v4::DestroyClientid, v4::ReclaimComplete>();
    on<v4::ExchangeId>([](Run& run, auto&, auto& out) {
      out = {.clientid = run.model.boots,
             .flags = run.model.knows_client ? v4::kExchgidConfirmedR : 0,
             .server = {0, "liar", run.model.claims.scope}};
    });
    on<v4::CreateSession>([](Run& run, auto& in, auto& out) {
      run.model.knows_client = true;
      run.model.session = ++run.model.last_id;
      out = {.sessionid = {run.model.session},
             .flags = in.flags,
             .fore_chan_attrs = in.fore_chan_attrs,
             .back_chan_attrs = in.back_chan_attrs};
      out.fore_chan_attrs.maxrequests = run.model.claims.slots;
    });
    on<v4::BindConnToSession>([](Run& run, auto& in, auto& out) {
      out = {in.sessionid.high == run.model.session ? Status::ok : Status::badsession, in};
    });
    on<v4::Sequence>([](Run& run, auto& in, auto& out) {
      const std::uint32_t highest = run.model.claims.slots - 1;
      out = {in.slot.sessionid.high == run.model.session ? Status::ok : Status::badsession,
             {in.slot.sessionid, in.slot.sequenceid, in.slot.slotid, highest},
             highest,
             run.model.claims.session_flags};
    });
  }

  void add_names() {
    change_on<v4::Link, v4::Remove>();
    on<v4::Putrootfh>([](Run& run, auto&, auto&) { run.current = kRootHandle; });
    on<v4::Lookupp>([](Run& run, auto&, auto&) { run.current = kRootHandle; });
    on<v4::Putfh>([](Run& run, auto& in, auto&) { run.current = text_of(in); });
    on<v4::Savefh>([](Run& run, auto&, auto&) { run.saved = run.current; });
    on<v4::Restorefh>([](Run& run, auto&, auto&) { run.current = run.saved; });
    on<v4::Getfh>(
        [](Run& run, auto&, auto& out) { out.file = v4::FileHandle(bytes_of(run.current)); });
    on<v4::Lookup>([](Run& run, auto& in, auto& out) {
      run.current = run.model.handle_of(in.name);
      out.status = in.name == "missing" ? Status::noent : Status::ok;
    });
    on<v4::Create>([](Run& run, auto& in, auto& out) {
      run.current = run.model.handle_of(in.name);
      out.cinfo = run.change();
    });
    on<v4::Rename>(
        [](Run& run, auto&, auto& out) { out.source_cinfo = out.target_cinfo = run.change(); });
    on<v4::Readlink>([](Run& run, auto&, auto& out) {
      out.target = Buffer::copy_of(bytes_of(run.model.claims.link_target));
    });
    on<v4::Readdir>([](Run& run, auto& in, auto& out) {
      const ServerModel::Page page = run.model.page_after(in.cookie);
      for (const auto& [name, cookie] : page.entries) {
        out.entries.push_back({cookie, name, run.describe(run.model.handle_of(name))});
        out.entries.back().attributes.keep_only(in.attr_request);
      }
      out.eof = page.last;
    });
  }

  void add_properties() {
    agree_to<v4::Verify>();
    change_on<v4::Setxattr, v4::Removexattr>();
    on<v4::Getattr>([](Run& run, auto& wanted, auto& out) {
      out.attributes = run.describe(run.current);
      out.attributes.keep_only(wanted);
    });
    on<v4::Setattr>([](Run& run, auto& in, auto&) {
      run.change();
      run.model.last_set = in.attributes;
    });
    on<v4::Access>([](Run&, auto& in, auto& out) { out.supported = out.access = in.access; });
    on<v4::Getxattr>([](Run& run, auto&, auto& out) { out.value = run.model.claims.link_target; });
    on<v4::Listxattrs>([](Run& run, auto& in, auto& out) {
      const ServerModel::Page page = run.model.page_after(in.cookie);
      for (const auto& [name, cookie] : page.entries) {
        out.names.push_back({name});
        out.cookie = cookie;
      }
      out.eof = page.last;
    });
  }

  void add_contents() {
    agree_to<v4::Allocate, v4::Deallocate>();
    on<v4::Read>([](Run& run, auto& in, auto& out) {
      Buffer data = run.model.read(in.offset, in.count);
      out = {run.check(in.stateid), run.model.ends_at(in.offset + data.size()), std::move(data)};
    });
    on<v4::Write>([](Run& run, auto& in, auto& out) {
      run.change();
      out = {run.check(in.stateid), run.model.claims.write_size.value_or(in.data.size()),
             run.model.stability_for(in.stable), run.model.verifier()};
    });
    on<v4::Commit>([](Run& run, auto&, auto& out) { out.writeverf = run.model.verifier(); });
    on<v4::Seek>([](Run&, auto& in, auto& out) { out.offset = in.offset; });
    on<v4::Copy>([](Run& run, auto& in, auto& out) {
      out = {.status = run.check(in.range.dst_stateid),
             .count = in.range.count,
             .writeverf = run.model.verifier()};
    });
  }

  void add_state() {
    agree_to<v4::Close, v4::FreeStateid, v4::Lockt>();
    on<v4::Open>([](Run& run, auto& in, auto& out) {
      if (in.claim == v4::OpenClaimType::null) {
        run.current = run.model.handle_of(in.name);
        out.cinfo = run.change();
      }
      out.stateid = run.new_state();
      out.delegation = run.delegate(in);
      ++run.model.opens[in.claim];
    });
    on<v4::Delegreturn>([](Run& run, auto& in, auto& out) {
      out.status = run.check(in);
      std::erase_if(run.model.delegations,
                    [&](const auto& entry) { return entry.second.other == in.other; });
    });
    on<v4::Lock>([](Run& run, auto& in, auto& out) {
      out = {run.check(in.stateid), in.new_lock_owner ? run.new_state() : in.stateid};
    });
    on<v4::Locku>([](Run& run, auto& in, auto& out) { out = {run.check(in.stateid), in.stateid}; });
    on<v4::TestStateid>([](Run& run, auto& in, auto& out) {
      for (const v4::Stateid& id : in.stateids) {
        out.status_codes.push_back(run.check(id));
      }
    });
  }

  std::map<v4::Opcode, std::function<Message(Run&)>> handlers_;
};

}  // namespace

Message answer_v4(ServerModel& model, const Message& arguments, const Editor& edit) {
  static const Operations kOperations;
  Run run{model, XdrReader(arguments)};
  const std::uint32_t count = nfs::decode<v4::CompoundCall>(run.arguments).value().count;
  std::vector<std::pair<v4::Opcode, Message>> all;
  Status status = Status::ok;
  while (status == Status::ok && all.size() < count) {
    const auto opcode = static_cast<v4::Opcode>(run.arguments.get_u32());
    Message& results = all.emplace_back(opcode, kOperations.run(opcode, run)).second;
    edit(static_cast<std::uint32_t>(opcode), results);
    status = static_cast<Status>(XdrReader(results).get_u32());
  }

  XdrWriter writer;
  nfs::Encoder{writer}(v4::CompoundReply{status, "", static_cast<std::uint32_t>(all.size())});
  BulkItems bulk;
  for (auto& [opcode, results] : all) {
    nfs::Encoder{writer}(opcode);
    for (BulkItem& item : results.bulk) {
      bulk.push_back({writer.size() + *item.position, std::move(item.data)});
    }
    writer.put_fixed(results.stream.bytes());
  }
  return {writer.finish().stream, std::move(bulk)};
}

}  // namespace rpcrdma::liar
