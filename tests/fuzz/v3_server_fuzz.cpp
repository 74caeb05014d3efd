// MOUNT, NFS version 3, NFSACL and the small programs beside them, against the whole server.
// An input is a byte of style, and then a piece for each call.

#include <tuple>

#include "fuzz/rig/argument_chooser.hpp"
#include "fuzz/rig/server_rig.hpp"
#include "nfs/v3/acl_hints.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/nfsacl.hpp"
#include "nfs/v3/procedures.hpp"
#include "server/v3/nlm_refusal.hpp"

namespace rpcrdma::fuzz {
namespace {

namespace v3 = nfs::v3;
using nfs::Status;

constexpr std::size_t kMaxCalls = 32;

/// Stands for the procedures of NLM, which the server reads only as far as this.
struct LockCookie {
  nfs::Text<1024> cookie;
  std::uint32_t status = 0;

  static void fields(auto& self, auto& wire) { wire(self.cookie, self.status); }
};
using RefusedLock =
    nfs::Procedure<server::kLockProgram, server::kLockVersion, 2, LockCookie, LockCookie, 0>;

// These make the plainest choices give a call that succeeds.
void adjust(auto& /*arguments*/, ArgumentChooser& /*chooser*/) {}
void adjust(v3::RangeArguments& range, ArgumentChooser& /*chooser*/) { range.count ^= 4096; }
void adjust(v3::ReaddirArguments& listing, ArgumentChooser& /*chooser*/) {
  listing.maxcount ^= 4096;
}
void adjust(v3::ReaddirplusArguments& listing, ArgumentChooser& /*chooser*/) {
  listing.maxcount ^= 4096;
}
void adjust(v3::WriteArguments& write, ArgumentChooser& /*chooser*/) {
  write.count = static_cast<std::uint32_t>(write.data.size()) + (write.count == 7 ? 1 : 0);
}
void adjust(v3::SymlinkArguments& link, ArgumentChooser& chooser) {
  link.target = choose_link_text(chooser);
}

void adjust(nfs::mount3::DirPath& mount, ArgumentChooser& chooser) {
  constexpr std::array kStarts{"/rw", "/squashed", "/ro", "/squashed/closed", "/rw/directory", ""};
  if (const std::uint64_t start = chooser.number(); start < kStarts.size()) {
    std::string last;
    chooser.text(last, nfs::mount3::kMaxPath);
    mount.path = std::string(ServedTree::kTop) + kStarts.at(start) + "/" + mount.path;
    mount.path += last == "file" ? "" : "/" + last;
  }
}

void adjust(nfs::acl3::SetaclArguments& arguments, ArgumentChooser& /*chooser*/) {
  constexpr std::array<std::uint32_t, 6> kTags{0x01, 0x04, 0x20, 0x10, 0x02, 0x08};
  arguments.secattr.mask ^= nfs::acl3::kAccessEntries;
  for (nfs::acl3::List* list : {&arguments.secattr.access, &arguments.secattr.defaults}) {
    for (std::size_t index = 0; index < list->entries.size(); ++index) {
      std::uint32_t& tag = list->entries[index].tag;
      tag = tag < 7 ? kTags.at(index) : tag;
    }
    list->count = static_cast<std::uint32_t>(list->entries.size()) + (list->count == 7 ? 1 : 0);
  }
}

class V3Run {
 public:
  explicit V3Run(std::uint8_t style) : rig_(style), live_{.handles = rig_.known_handles()} {}

  static std::size_t kinds() { return steps().size(); }

  void step(Input input) {
    const Step chosen = input.pick(steps());
    const std::uint8_t who = input.u8();
    sent_ = {.peer = who % 16 < 12 ? 0U : who % ServerRig::kPeers,
             .user = static_cast<std::uint8_t>(who / 16)};
    manner_ = input.u8() % 16;
    live_.subject = input.pick(live_.handles);
    (this->*chosen)(input);
  }

 private:
  using Step = void (V3Run::*)(Input&);
  enum Manner : std::uint8_t { kOtherProcedure = 11, kResent, kResentAnew, kDamaged };

  template <typename... Wires>
  static void add_steps(std::vector<Step>& all, std::tuple<Wires...> /*procedures*/) {
    (all.push_back(&V3Run::call<Wires>), ...);
  }

  static const std::vector<Step>& steps() {
    static const std::vector<Step> kAll = [] {
      std::vector<Step> all{&V3Run::inject_fault};
      add_steps(all, v3::Procedures());
      add_steps(all, nfs::mount3::Procedures());
      add_steps(all, std::tuple<nfs::acl3::Getacl, nfs::acl3::Setacl, nfs::acl_hints::FindPlain,
                                RefusedLock>());
      return all;
    }();
    return kAll;
  }

  void inject_fault(Input& input) { input.flag() ? rig_.restart(false) : rig_.reload(); }

  template <typename Wire>
  void call(Input& input) {
    typename Wire::Arguments arguments{};
    ArgumentChooser chooser(input, live_);
    chooser(arguments);
    adjust(arguments, chooser);
    sent_.program = Wire::kProgram;
    sent_.version = Wire::kVersion;
    sent_.procedure = Wire::kNumber;
    sent_.arguments = plain_xdr(nfs::encode(arguments));
    const std::optional<Message> reply = exchange(input);
    if (!reply) {
      return;
    }
    XdrReader reader(*reply);
    const auto results = take_results<typename Wire::Results>(*reply, reader);
    require(reader.remaining() == 0, "a reply ends with its results");
    if constexpr (Wire::kProgram == v3::kProgram && requires { results.status; }) {
      require(sent_.peer != ServerRig::kOtherId || results.status != Status::ok,
              "a host that no export lists is refused");
    }
    resolve_query(results);
  }

  /// Returns nothing if there are no results of the procedure that was chosen.
  std::optional<Message> exchange(Input& input) {
    if (manner_ == kOtherProcedure) {
      sent_.version ^= input.u8() % 8 == 7 ? 1U : 0U;
      sent_.procedure = input.u8() % 24;
      rig_.call(sent_);
      return std::nullopt;
    }
    if (manner_ >= kDamaged) {
      damage(sent_.arguments, input);
    }
    std::optional<Message> reply = rig_.call(sent_);
    if (reply && (manner_ == kResent || manner_ == kResentAnew)) {
      if (manner_ == kResentAnew) {
        rig_.disconnect(sent_.peer);
      }
      const std::optional<Message> again = rig_.call(sent_);
      const bool runs_once = sent_.program == v3::kProgram &&
                             sent_.procedure >= v3::Write::kNumber &&
                             sent_.procedure <= v3::Link::kNumber;
      require(again && (!runs_once || plain_xdr(*again) == plain_xdr(*reply)),
              "a resent change gets its first reply");
    }
    return reply;
  }

  void resolve_query(const auto& /*results*/) {}
  void resolve_query(const v3::LookupResults& found) { live_.add_handle(found.file.bytes()); }
  void resolve_query(const nfs::mount3::MountResults& mounted) {
    live_.add_handle(mounted.fhandle.bytes());
  }

  void resolve_query(const v3::CreateResults& made) {
    live_.add_handle(made.file.value_or(v3::FileHandle()).bytes());
  }

  void resolve_query(const v3::ReaddirplusResults& listing) {
    for (const v3::EntryPlus& entry : listing.entries) {
      live_.add_handle(entry.file.value_or(v3::FileHandle()).bytes());
    }
  }

  void resolve_query(const v3::ReadResults& read) {
    XdrReader reader(bytes_of(sent_.arguments));
    const v3::RangeArguments asked = nfs::decode<v3::RangeArguments>(reader).value();
    require(read.count == read.data.size() && read.count <= asked.count &&
                ServedTree::some_file_has(asked.offset, read.data.bytes()),
            "a READ gives a file's bytes, and no more than were asked for");
  }

  ServerRig rig_;
  LiveValues live_;
  ServerRig::Sent sent_;
  std::uint8_t manner_ = 0;
};

}  // namespace

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  seeds.reserve(V3Run::kinds());
  for (std::size_t kind = 0; kind < V3Run::kinds(); ++kind) {
    seeds.push_back(seed_of_steps(kind, kind));
  }
  return seeds;
}

void run(Input input) {
  V3Run calls(input.u8());
  for (std::size_t count = 0; count < kMaxCalls && !input.empty(); ++count) {
    calls.step(Input(input.piece()));
  }
}

}  // namespace rpcrdma::fuzz
