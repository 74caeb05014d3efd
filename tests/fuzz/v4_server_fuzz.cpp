// NFS versions 4.1 and 4.2, against the whole server. Each client that an input uses begins with a
// session, and with the same file open. An input is a byte of style, and then a piece for each
// operation, which begins a COMPOUND or joins the last.

#include <map>

#include "fuzz/rig/argument_chooser.hpp"
#include "fuzz/rig/server_rig.hpp"

namespace rpcrdma::fuzz {
namespace {

namespace wire = nfs::v4;
using nfs::Status;

constexpr std::size_t kMaxOperations = 32;
constexpr wire::ChannelAttrs kUsualLimits{0, 1U << 17, 1U << 17, 4096, 16, 4};

/// What one client has been told.
struct Known {
  bool has_begun = false;
  wire::ClientId id = 0;
  std::uint32_t creation = 0;
  wire::SessionId session;
  std::map<storage::Handle, wire::Stateid> opens;
  std::map<storage::Handle, wire::Stateid> locks;
  std::map<storage::Handle, wire::Stateid> delegations;
};

class V4Run {
 public:
  explicit V4Run(std::uint8_t style) : rig_(style), live_{.handles = rig_.known_handles()} {}

  static std::size_t kinds() { return operations().size() + 1; }

  static std::size_t kind_of(wire::Opcode opcode) {
    const auto found = std::ranges::find(operations(), opcode, &Operation::opcode);
    return static_cast<std::size_t>(found - operations().begin());
  }

  enum Manner : std::uint8_t {
    kJoined = 5,
    kJoinedElsewhere = 7,  ///< After a SAVEFH and a PUTFH.
    kWithSavedFile,
    kNoSession,
    kResent,
    kAnySlot,
    kMinorVersion1,
    kAnyHeader,
    kDamaged
  };

  void step(Input input) {
    const std::size_t kind = input.u8() % kinds();
    const std::uint8_t who = input.u8();
    const std::uint8_t manner = input.u8() % 16;
    const std::size_t peer = who % 16 == 15 ? ServerRig::kOtherId : who % 16 % 3;
    if (kind == operations().size()) {
      return inject_fault(peer, input);
    }
    const bool joins = count_ > 0 && manner >= kJoined && manner <= kJoinedElsewhere;
    if (!joins) {
      send();
      if (!std::exchange(known_.at(peer).has_begun, true)) {
        join(peer, true);
      }
      begin(peer, static_cast<std::uint8_t>(who / 16), manner, input);
    }
    const storage::Handle subject = input.pick(live_.handles);
    if (manner == kWithSavedFile && count_ > 0) {
      put_file(input.pick(live_.handles));
    }
    if (manner == kWithSavedFile || (joins && manner == kJoinedElsewhere)) {
      put<wire::Savefh>({});
    }
    if (manner != kNoSession && (!joins || manner == kJoinedElsewhere)) {
      put_file(subject);
    }
    (this->*operations()[kind].choose)(input);
    if (manner >= kDamaged) {
      damage(body_, input);
      is_plain_ = false;
    }
  }

  /// Sends the COMPOUND that has been put together, if any.
  void send() {
    if (count_ == 0) {
      return;
    }
    header_.count += std::exchange(count_, 0);
    sent_.arguments = plain_xdr(nfs::encode(header_)) + std::exchange(body_, {});
    const std::optional<Message> reply = rig_.call(sent_);
    if (!reply) {
      return;
    }
    const wire::CompoundReply first = take_reply(*reply);
    if (is_resent_ && first.count > 1) {
      rig_.disconnect(sent_.peer);
      sent_.xid = 0;
      const Message again = rig_.call(sent_).value();
      is_plain_ = false;
      const bool session_has_ended = take_reply(again).count == 1;
      require(session_has_ended || plain_xdr(again) == plain_xdr(*reply),
              "a resent call gets the reply that its slot was told to keep");
    }
  }

 private:
  struct Operation {
    wire::Opcode opcode;
    void (V4Run::*choose)(Input&);
    Status (V4Run::*take)(const Message&, XdrReader&);
  };

  template <typename... Wires>
  static std::vector<Operation> table_of() {
    return {{Wires::kNumber, &V4Run::choose<Wires>, &V4Run::take<typename Wires::Results>}...};
  }

  static const std::vector<Operation>& operations() {
    using namespace wire;
    static const auto kAll =
        table_of<Access, Allocate, BackchannelCtl, BindConnToSession, Clone, Close, Commit, Copy,
                 Create, CreateSession, Deallocate, Delegreturn, DestroyClientid, DestroySession,
                 ExchangeId, FreeStateid, Getattr, Getfh, Getxattr, Link, Listxattrs, Lock, Lockt,
                 Locku, Lookup, Lookupp, Nverify, Open, OpenDowngrade, Putfh, Putpubfh, Putrootfh,
                 Read, Readdir, Readlink, ReclaimComplete, Remove, Removexattr, Rename, Restorefh,
                 Savefh, Secinfo, SecinfoNoName, Seek, Sequence, Setattr, Setxattr, TestStateid,
                 Verify, Write, wire::Operation<Opcode::set_ssv>,
                 wire::Operation<Opcode::illegal>>();
    return kAll;
  }

  Known& me() { return known_.at(sent_.peer); }

  void inject_fault(std::size_t peer, Input& input) {
    send();
    const std::uint8_t what = input.u8() % 6;
    if (what == 5) {
      wire::callback::Getattr::Results results{
          .attributes = {.change = input.u8(), .size = input.u8()}};
      std::string bytes = plain_xdr(nfs::encode(results));
      if (!input.empty()) {
        damage(bytes, input);
      }
      return rig_.answer_callbacks_with(std::move(bytes));
    }
    if (what == 0) {
      rig_.disconnect(peer);
    } else if (what == 1) {
      rig_.reload();
    } else if (what < 4) {
      rig_.restart(what == 2);
    }
    if (what >= 3) {
      join(peer, false);
    }
  }

  /// Gets a session. A client that sends no RECLAIM_COMPLETE may still reclaim.
  void join(std::size_t peer, bool completes_reclaim) {
    constexpr std::array<const char*, ServerRig::kPeers> kNames{"file", "new", "directory", "link"};
    Input none({});
    begin(peer, 0, kNoSession, none);
    put<wire::ExchangeId>({.co_ownerid = kNames.at(peer)});
    send();
    begin(peer, 0, kNoSession, none);
    choose<wire::CreateSession>(none);
    send();
    if (completes_reclaim) {
      begin(peer, 0, 0, none);
      put<wire::ReclaimComplete>({});
      put_file(live_.handles.front());
      put<wire::Open>({.share_access = wire::kShareBoth | wire::kWantNoDeleg,
                       .claim = wire::OpenClaimType::fh});
      put<wire::Getfh>({});
      send();
    }
  }

  void begin(std::size_t peer, std::uint8_t user, std::uint8_t manner, Input& input) {
    sent_ = {peer, user, wire::kProgram, wire::kVersion, wire::kCompoundProcedure};
    header_ = {.minorversion = manner == kMinorVersion1 ? 1U : 2U};
    is_plain_ = manner != kAnySlot && manner != kAnyHeader;
    is_resent_ = manner == kResent;
    live_.session = me().session;
    ArgumentChooser chooser(input, live_);
    if (manner == kAnyHeader) {
      chooser(header_);
      header_.minorversion ^= 2;
    }
    wire::Sequence::Arguments slot{.slot = {.sessionid = me().session}, .cachethis = is_resent_};
    if (manner == kAnySlot) {
      chooser(slot);
    }
    slot.slot.sequenceid =
        sequences_[{slot.slot.sessionid, slot.slot.slotid}] + 1 - slot.slot.sequenceid;
    if (manner != kNoSession) {
      put<wire::Sequence>(slot);
    }
  }

  void put_file(const storage::Handle& file) {
    live_.subject = file;
    put<wire::Putfh>(wire::FileHandle(file));
  }

  template <typename Wire>
  void put(const typename Wire::Arguments& arguments) {
    XdrWriter writer;
    nfs::Encoder{writer}(Wire::kNumber, arguments);
    body_ += plain_xdr(writer.finish());
    ++count_;
  }

  template <typename Wire>
  void choose(Input& input) {
    using enum wire::Opcode;
    constexpr wire::Opcode kOpcode = Wire::kNumber;
    const bool names_locks = kOpcode == locku || kOpcode == free_stateid;
    auto& others = kOpcode == delegreturn || kOpcode == open ? me().delegations : me().opens;
    live_.state = (names_locks ? me().locks : others)[live_.subject];
    typename Wire::Arguments arguments{};
    ArgumentChooser chooser(input, live_);
    chooser(arguments);
    adjust(arguments, chooser);
    put<Wire>(arguments);
    if (kOpcode == open || kOpcode == create || kOpcode == lookup || kOpcode == lookupp ||
        kOpcode == putrootfh) {
      put<wire::Getfh>({});
    }
  }

  // These make the plainest choices give an operation that succeeds.
  static void adjust(auto& arguments, ArgumentChooser& /*chooser*/) {
    if constexpr (requires { arguments.maxcount; }) {
      arguments.maxcount ^= 4096;
    } else if constexpr (requires { arguments.offset + arguments.length; }) {
      arguments.length ^= 8;
    }
  }

  void adjust(wire::Read::Arguments& read, ArgumentChooser& /*chooser*/) {
    read.count ^= 4096;
    read_offset_ = read.offset;
  }

  static void adjust(wire::Open::Arguments& open, ArgumentChooser& /*chooser*/) {
    // The server ignores the seqid, so an odd one asks for a delegation.
    open.share_access ^= wire::kShareBoth | (open.seqid % 2 == 0 ? wire::kWantNoDeleg : 0);
    open.share_deny = open.share_deny < 8 ? std::max(open.share_deny, 4U) - 4 : open.share_deny;
  }

  void adjust(wire::Lock::Arguments& lock, ArgumentChooser& chooser) {
    lock.length ^= 8;
    lock.new_lock_owner = !lock.new_lock_owner;
    if (lock.new_lock_owner) {
      chooser(lock.owner);
    } else if (lock.stateid == live_.state) {
      lock.stateid = me().locks[live_.subject];
    }
  }

  static void adjust(wire::Create::Arguments& create, ArgumentChooser& chooser) {
    create.linkdata = choose_link_text(chooser);
  }

  static void adjust(wire::Copy::Arguments& copy, ArgumentChooser& /*chooser*/) {
    copy.source_servers.resize(copy.source_servers.size() / 6);
  }

  void adjust(wire::ClientId& id, ArgumentChooser& /*chooser*/) {
    id = id < 8 ? known_.at((sent_.peer + id) % known_.size()).id : id;
  }

  void adjust(wire::CreateSession::Arguments& creation, ArgumentChooser& chooser) {
    adjust(creation.clientid, chooser);
    creation.sequenceid = me().creation - creation.sequenceid;
    creation.flags ^= wire::kCreateSessionConnBackChan;
    using Limits = wire::ChannelAttrs;
    for (const auto limit :
         {&Limits::maxrequestsize, &Limits::maxresponsesize, &Limits::maxresponsesize_cached,
          &Limits::maxoperations, &Limits::maxrequests}) {
      for (Limits* asked : {&creation.fore_chan_attrs, &creation.back_chan_attrs}) {
        asked->*limit =
            asked->*limit % 2 == 0 && asked->*limit < 8 ? kUsualLimits.*limit : asked->*limit;
      }
    }
  }

  wire::CompoundReply take_reply(const Message& reply) {
    XdrReader reader(reply);
    auto header = take_results<wire::CompoundReply>(reply, reader);
    require(header.count <= header_.count && header.tag == header_.tag, "a reply is to its call");
    Status last = Status::ok;
    for (std::uint32_t index = 0; index < header.count; ++index) {
      require(last == Status::ok, "no operation follows a failure");
      const std::size_t kind = kind_of(static_cast<wire::Opcode>(reader.get_u32()));
      is_last_result_ = index + 1 == header_.count;
      const auto taker =
          kind < operations().size() ? operations()[kind].take : &V4Run::take<wire::StatusOnly>;
      last = (this->*taker)(reply, reader);
    }
    require(reader.ok() && reader.remaining() == 0, "a reply ends with its results");
    require(header.count == 0 || last == header.status, "a reply has its last operation's status");
    require(header.status != Status::ok || header.count == header_.count, "every operation runs");
    require(header.status != Status::serverfault, "no operation is a fault of the server");
    return header;
  }

  template <typename Results>
  Status take(const Message& reply, XdrReader& reader) {
    const auto results = take_results<Results>(reply, reader);
    if (results.status == Status::ok) {
      resolve_query(results);
    }
    return results.status;
  }

  static void resolve_query(const auto& /*results*/) {}

  void resolve_query(const wire::ExchangeId::Results& client) {
    require(sent_.peer != ServerRig::kOtherId, "a host that no export lists gets no client id");
    me().id = client.clientid;
    me().creation = client.sequenceid;
  }

  void resolve_query(const wire::CreateSession::Results& made) {
    me().creation = made.sequenceid + 1;
    me().session = live_.sessions.emplace_back(made.sessionid);
  }

  void resolve_query(const wire::Sequence::Results& slot) {
    sequences_[{slot.slot.sessionid, slot.slot.slotid}] = slot.slot.sequenceid;
  }

  wire::Stateid remember(wire::Stateid state) {
    state.seqid = 0;
    return live_.states.emplace_back(state);
  }

  void resolve_query(const wire::Open::Results& opened) {
    just_opened_ = remember(opened.stateid);
    if (opened.delegation.stateid != wire::Stateid()) {
      just_delegated_ = remember(opened.delegation.stateid);
    }
  }
  void resolve_query(const wire::Lock::Results& lock) {
    me().locks[live_.subject] = remember(lock.stateid);
  }

  void resolve_query(const wire::Getfh::Results& found) {
    const Bytes handle = found.file.bytes();
    live_.add_handle(handle);
    if (just_opened_) {
      me().opens[{handle.begin(), handle.end()}] = *std::exchange(just_opened_, std::nullopt);
    }
    if (just_delegated_) {
      me().delegations[{handle.begin(), handle.end()}] =
          *std::exchange(just_delegated_, std::nullopt);
    }
  }

  // After these an open file may have no name.
  void resolve_query(const wire::ChangeResults& /*of_remove_among_others*/) {
    all_files_have_names_ = false;
  }
  void resolve_query(const wire::Rename::Results& /*renamed*/) { all_files_have_names_ = false; }

  void resolve_query(const wire::Read::Results& read) const {
    require(sent_.peer != ServerRig::kOtherId || !is_plain_, "an unlisted host reads nothing");
    require(!is_plain_ || !is_last_result_ || !all_files_have_names_ ||
                rig_.has_write_delegations() ||
                ServedTree::some_file_has(read_offset_, read.data.bytes()),
            "a READ gives a file's bytes");
  }

  ServerRig rig_;
  LiveValues live_;
  std::array<Known, ServerRig::kPeers> known_;
  std::map<std::pair<wire::SessionId, std::uint32_t>, std::uint32_t> sequences_;
  bool all_files_have_names_ = true;

  // The COMPOUND in hand.
  ServerRig::Sent sent_;
  wire::CompoundCall header_;
  std::string body_;
  std::uint32_t count_ = 0;
  bool is_plain_ = true;  ///< It runs now, and as it was put together.
  bool is_resent_ = false;
  bool is_last_result_ = false;
  std::uint64_t read_offset_ = 0;
  std::optional<wire::Stateid> just_opened_;
  std::optional<wire::Stateid> just_delegated_;
};

struct Move {
  wire::Opcode opcode;  ///< One that is not served injects a fault.
  std::uint8_t who = 0;
  std::uint8_t manner = 0;
  std::vector<std::uint8_t> choices;  ///< The subject first.
};

Seed seed_of(std::initializer_list<Move> moves) {
  Seed seed = Seed().u8(0);
  for (const auto& [opcode, who, manner, choices] : moves) {
    const Seed start = Seed().u8(V4Run::kind_of(opcode)).u8(who).u8(manner);
    seed.bytes(start.contents()).piece(std::as_bytes(std::span(choices)));
  }
  return seed;
}

}  // namespace

std::vector<Seed> make_seeds() {
  using enum wire::Opcode;
  constexpr wire::Opcode kInjectFault = renew;
  const Move holds{lock, 0, 0, {0, 2, 0, 0, 0, 0}};
  const Move waits{lock, 2, 0, {0, 4, 0, 0, 0, 0}};
  const Move delegates{open, 0, 0, {0, 1, 0, 0, 0, 0, 0, 4}};
  const Move claims{open, 0, 0, {0, 0, 0, 0, 0, 0, 0, 5}};
  std::vector<Seed> seeds{
      seed_of({{close, 2},
               delegates,
               {kInjectFault, 0, 0, {5, 1, 9}},
               {write},
               {getattr, 2},
               {read},
               claims,
               {kInjectFault, 0, 0, {2}},
               {delegreturn}}),
      seed_of({delegates,
               {kInjectFault, 0, 0, {1}},
               {kInjectFault, 0, 0, {3}},
               {open, 0, 0, {0, 1, 0, 0, 0, 0, 0, 1, 2}},
               {reclaim_complete},
               {setattr, 2},
               {test_stateid}}),
      seed_of({holds, waits, {lockt, 1}, {locku}, waits, {free_stateid}, {close, 2}}),
      seed_of({holds,
               waits,
               {kInjectFault, 0, 0, {2}},
               {locku},
               waits,
               {kInjectFault, 0, 0, {1}},
               {read, 2}}),
      seed_of({holds,
               {kInjectFault, 0, 0, {3}},
               {open, 0, 0, {0, 0, 0, 0, 0, 0, 0, 1}},
               {lock, 0, 0, {0, 2, 1}},
               {reclaim_complete}}),
      seed_of({{open, 0, V4Run::kResent, {1, 0, 0, 0, 0, 0, 1, 0, 2, 1, 0, 1}},
               {write, 0, 0, {15}},
               {copy, 0, V4Run::kWithSavedFile, {15, 0}},
               {clone, 0, V4Run::kWithSavedFile, {15, 0}},
               {link, 0, V4Run::kWithSavedFile, {3, 0, 1}},
               {rename, 0, V4Run::kWithSavedFile, {1, 3, 0, 0}},
               {read}}),
      seed_of({{putrootfh},
               {lookup, 0, V4Run::kJoined, {0, 16}},
               {lookup, 0, V4Run::kJoined, {0, 17}},
               {lookup, 0, V4Run::kJoined, {0, 18}},
               {readdir, 0, V4Run::kJoined}}),
      seed_of({{exchange_id, 0, V4Run::kNoSession, {0, 1}},
               {create_session, 0, V4Run::kNoSession},
               {bind_conn_to_session, 0, V4Run::kNoSession},
               {destroy_session, 0, V4Run::kNoSession},
               {destroy_clientid, 0, V4Run::kNoSession}})};
  for (std::size_t kind = 0; kind < V4Run::kinds(); ++kind) {
    seeds.push_back(seed_of_steps(kind, kind));
  }
  return seeds;
}

void run(Input input) {
  V4Run calls(input.u8());
  for (std::size_t count = 0; count < kMaxOperations && !input.empty(); ++count) {
    calls.step(Input(input.piece()));
  }
  calls.send();
}

}  // namespace rpcrdma::fuzz
