#include "server.hpp"

#include <algorithm>

#include "client/v4/conversions.hpp"
#include "client/v4/state/callbacks.hpp"

namespace rpcrdma::client {

namespace v4w = nfs::v4;

Program V4Script::program() {
  Program program{v4w::kProgram, v4w::kVersion};
  program.procedures[v4w::kCompoundProcedure].handler = [this](Request request) {
    answer(std::move(request));
  };
  return program;
}

V4Script::V4Script() {
  add_session_operations();
  add_file_operations();
  add_open_operations();
  add_lock_operations();
}

std::uint16_t ScriptedV4Server::listen(const std::string& host, std::uint16_t port) {
  return rpc.listen({Transport::tcp, host, port})->url.port;
}

template <typename Operation, typename Handler>
void V4Script::on(Handler handler) {
  operations_[Operation::kNumber] = [this, handler](Run& run) {
    const auto arguments = nfs::decode<typename Operation::Arguments>(run.arguments).value();
    typename Operation::Results results;
    if (std::deque<Status>& planned = errors[Operation::kNumber]; !planned.empty()) {
      results.status = planned.front();
      planned.pop_front();
    } else {
      handler(run, arguments, results);
    }
    runs[Operation::kNumber] += results.status == Status::ok ? 1 : 0;
    if (on_run) {
      on_run(Operation::kNumber, run.current);
    }
    nfs::Encoder{run.results}(Operation::kNumber, results);
    return results.status;
  };
}

void V4Script::answer(Request request) {
  ++calls;
  if (!refusals.empty()) {
    request.refuse(refusals.front());
    refusals.pop_front();
    return;
  }
  connection_ = request.connection();
  XdrReader arguments(request.arguments());
  const auto call = nfs::decode<v4w::CompoundCall>(arguments).value();
  Run run{arguments};
  v4w::CompoundReply header;
  if (call.minorversion > newest_minor_version) {
    header.status = Status::minor_vers_mismatch;
  }
  bool is_held = false;
  for (; header.status == Status::ok && header.count < call.count; ++header.count) {
    const auto opcode = static_cast<Opcode>(arguments.get_u32());
    header.status = operations_.at(opcode)(run);
    is_held = is_held || holds == opcode;
    if (run.kept_reply != nullptr) {
      request.reply(run.kept_reply->share());
      return;
    }
  }
  const Message results = run.results.finish();
  const Message head = nfs::encode(header);
  Message reply{Buffer::allocate(head.size() + results.size())};
  results.copy_to(reply.stream.bytes().subspan(head.copy_to(reply.stream.bytes())));
  if (run.slot_to_fill != nullptr) {
    run.slot_to_fill->reply = reply.share();
  }
  if (garble) {
    garble(reply.stream);
  }
  if (is_held) {
    held.emplace_back(std::move(request), std::move(reply));
  } else {
    request.reply(std::move(reply));
  }
}

void V4Script::release() {
  holds.reset();
  for (auto& [request, reply] : std::exchange(held, {})) {
    request.reply(std::move(reply));
  }
}

void V4Script::restart(bool grace) {
  client_ = session_ = 0;
  state.clear();
  in_grace_ = grace;
}

void V4Script::revoke_locks() {
  std::erase_if(state, [](const auto& entry) { return entry.second.is_lock; });
}

std::size_t V4Script::count(bool locks) const {
  return static_cast<std::size_t>(std::ranges::count_if(
      state, [locks](const auto& entry) { return entry.second.is_lock == locks; }));
}

void ScriptedV4Server::call_back(v4w::callback::Opcode opcode, const Message& arguments,
                                 std::optional<Status>& status) {
  XdrWriter writer;
  nfs::Encoder{writer}(v4w::callback::CompoundCall{.minorversion = 2, .count = 2},
                       v4w::callback::Opcode::sequence,
                       v4w::callback::Sequence::Arguments{.slot = {{session_}, 1}}, opcode);
  writer.put_fixed(arguments.stream.bytes());
  rpc.call(backchannel_,
           {.program = v4::kCallbackProgram,
            .version = v4w::callback::kVersion,
            .procedure = v4w::kCompoundProcedure,
            .arguments = writer.finish()},
           [&status](const Result<Reply>& reply) {
             status = reply ? nfs::decode<v4w::CompoundReply>(reply->results)->status : Status::io;
           });
}

v4w::Sequence::Results V4Script::sequence(Run& run, Arguments<v4w::Sequence> arguments) {
  const v4w::SequenceSlot& use = arguments.slot;
  if (use.sessionid.high != session_) {
    return {Status::badsession};
  }
  Slot& slot = slots_.at(use.slotid);
  if (use.sequenceid == slot.sequence) {
    run.kept_reply = slot.reply ? &*slot.reply : nullptr;
    return {Status::retry_uncached_rep};
  }
  if (use.sequenceid != slot.sequence + 1) {
    return {Status::seq_misordered};
  }
  slot = {use.sequenceid};
  run.slot_to_fill = arguments.cachethis ? &slot : nullptr;
  return {Status::ok, {use.sessionid, use.sequenceid, use.slotid, slots - 1}, slots - 1, flags};
}

void V4Script::add_session_operations() {
  on<v4w::ExchangeId>([this](Run&, auto& arguments, auto& results) {
    client_names.push_back(arguments.co_ownerid);
    co_verifiers.insert(arguments.co_verifier);
    if (client_ == 0) {
      client_ = ++last_id_;
      confirmed_ = false;
    }
    results = {.clientid = client_,
               .flags = confirmed_ ? v4w::kExchgidConfirmedR : 0,
               .server = {0, name, name}};
  });
  on<v4w::CreateSession>([this](Run&, auto& arguments, auto& results) {
    confirmed_ = true;
    session_ = ++last_id_;
    backchannel_ = connection_;
    slots_ = std::vector<Slot>(slots);
    results = {.sessionid = {session_},
               .flags = arguments.flags,
               .fore_chan_attrs = arguments.fore_chan_attrs};
    results.fore_chan_attrs.maxrequests = slots;
    results.fore_chan_attrs.maxrequestsize =
        std::min(results.fore_chan_attrs.maxrequestsize, max_request_size);
  });
  on<v4w::BindConnToSession>([this](Run&, auto& arguments, auto& results) {
    results = {arguments.sessionid.high == session_ ? Status::ok : Status::badsession, arguments};
    backchannel_ = connection_;
  });
  on<v4w::DestroySession>([this](Run&, auto&, auto&) { session_ = 0; });
  on<v4w::DestroyClientid>([this](Run&, auto&, auto& results) {
    results.status = session_ == 0 && state.empty() ? Status::ok : Status::clientid_busy;
    client_ = 0;
  });
  on<v4w::ReclaimComplete>([this](Run&, auto&, auto&) { in_grace_ = false; });
  on<v4w::Sequence>(
      [this](Run& run, auto& arguments, auto& results) { results = sequence(run, arguments); });
}

v4w::Fattr V4Script::attributes_of(const std::string& file) const {
  const bool is_directory = file == "/" || file == "data";
  return {.type = is_directory ? v4w::FileType::directory : v4w::FileType::regular,
          .change = files.size(),
          .size = size_of_files,
          .lease_time = lease_seconds,
          .fileid = static_cast<std::uint64_t>(file.front()),
          .maxread = 8192,
          .mode = 0777,
          .owner = v4w::Principal{owner_of_files}};
}

void V4Script::add_file_operations() {
  on<v4w::Putrootfh>([](Run& run, auto&, auto&) { run.current = "/"; });
  on<v4w::Lookupp>([](Run& run, auto&, auto&) { run.current = "/"; });
  on<v4w::Putfh>([](Run& run, auto& handle, auto&) { run.current = v4::from_wire(handle); });
  on<v4w::Savefh>([](Run& run, auto&, auto&) { run.saved = run.current; });
  on<v4w::Restorefh>([](Run& run, auto&, auto&) { run.current = run.saved; });
  on<v4w::Getfh>([](Run& run, auto&, auto& results) {
    results.file = v4w::FileHandle(std::as_bytes(std::span(run.current)));
  });
  on<v4w::Lookup>([this](Run& run, auto& arguments, auto& results) {
    run.current = arguments.name;
    results.status =
        run.current == "data" || files.contains(run.current) ? Status::ok : Status::noent;
  });
  on<v4w::Getattr>(
      [this](Run& run, auto&, auto& results) { results.attributes = attributes_of(run.current); });
  on<v4w::Access>([](Run&, auto& arguments, auto& results) { results.access = arguments.access; });
  on<v4w::Remove>([this](Run&, auto& arguments, auto& results) {
    results.status = files.erase(arguments.name) > 0 ? Status::ok : Status::noent;
    results.cinfo = {true, files.size() + 1, files.size()};
  });
  on<v4w::Readdir>([this](Run&, auto&, auto& results) {
    for (const std::string& file : files) {
      results.entries.push_back({results.entries.size() + 3, file, attributes_of(file)});
    }
    results.eof = true;
  });
  on<v4w::Read>([this](Run&, auto& arguments, auto& results) {
    results = {check(arguments.stateid), false, Buffer::copy_of(std::as_bytes(std::span("abc")))};
  });
  on<v4w::Commit>([](Run&, auto&, auto&) {});
  on<v4w::Copy>([this](Run&, auto& arguments, auto& results) {
    const bool fits = arguments.range.src_offset + arguments.range.count <= size_of_files;
    results = {.status = fits ? Status::ok : Status::inval, .count = arguments.range.count};
  });
  on<v4w::Write>([this](Run&, auto& arguments, auto& results) {
    results = {check(arguments.stateid), static_cast<std::uint32_t>(arguments.data.size())};
    if (refuses_writes_under_locks && results.status == Status::ok &&
        state.at(arguments.stateid.other.high).is_lock) {
      results.status = Status::bad_stateid;
    }
  });
}

std::uint64_t V4Script::state_of(const Held& wanted) {
  for (const auto& [id, entry] : state) {
    if (entry.file == wanted.file && entry.owner == wanted.owner &&
        entry.is_lock == wanted.is_lock) {
      return id;
    }
  }
  state[++last_id_] = wanted;
  return last_id_;
}

nfs::Status V4Script::check(const v4w::Stateid& id) const {
  return id == v4w::kAnonymousStateid || state.contains(id.other.high) ? Status::ok
                                                                       : Status::bad_stateid;
}

void V4Script::add_open_operations() {
  on<v4w::Open>([this](Run& run, auto& arguments, auto& results) {
    if (in_grace_ != (arguments.claim == v4w::OpenClaimType::previous)) {
      results.status = in_grace_ ? Status::grace : Status::no_grace;
      return;
    }
    if (arguments.create && !files.insert(arguments.name).second) {
      results.status = Status::exist;
      return;
    }
    run.current = arguments.claim == v4w::OpenClaimType::null ? arguments.name : run.current;
    run.current_state = state_of({run.current, arguments.owner.name});
    results.stateid = {1, {run.current_state}};
    results.delegation.type = delegates ? v4w::DelegationType::read : v4w::DelegationType::none;
  });
  on<v4w::Close>([this](Run& run, auto& arguments, auto& results) {
    const bool is_current = arguments.stateid == v4w::kCurrentStateid;
    const bool known =
        state.erase(is_current ? run.current_state : arguments.stateid.other.high) > 0;
    results.status = known ? Status::ok : Status::bad_stateid;
  });
  on<v4w::Delegreturn>([](Run&, auto&, auto&) {});
}

void V4Script::add_lock_operations() {
  on<v4w::Lock>([this](Run& run, auto& arguments, auto& results) {
    results.status = check(arguments.stateid);
    if (in_grace_ != arguments.reclaim) {
      results.status = in_grace_ ? Status::grace : Status::no_grace;
    }
    if (results.status == Status::ok) {
      results.stateid = {
          1,
          {arguments.new_lock_owner ? state_of({run.current, arguments.owner.name, true})
                                    : arguments.stateid.other.high}};
      state.at(results.stateid.other.high).locks.push_back(arguments);
    }
  });
  on<v4w::Locku>(
      [this](Run&, auto& arguments, auto& results) { results.status = check(arguments.stateid); });
  on<v4w::FreeStateid>([this](Run&, auto& id, auto&) { state.erase(id.other.high); });
  on<v4w::TestStateid>([this](Run&, auto& arguments, auto& results) {
    for (const v4w::Stateid& id : arguments.stateids) {
      results.status_codes.push_back(check(id));
    }
  });
}

}  // namespace rpcrdma::client
