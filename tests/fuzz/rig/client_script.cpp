#include "fuzz/rig/client_script.hpp"

#include <array>

#include "fuzz/rig/client_programs.hpp"
#include "nfs/v3/procedures.hpp"
#include "nfs/v4/operations.hpp"

extern "C" std::size_t __sanitizer_get_current_allocated_bytes();

namespace rpcrdma::fuzz {
namespace {

using namespace std::chrono_literals;
using client::NfsVersion;
using liar::Claims;
using liar::Lie;
using Action = Programs::Action;

constexpr std::size_t kMaxSteps = 48;
constexpr std::size_t kStepSize = 6;

/// So that no run is slow. A loop with no pause in it still shows before then.
constexpr std::uint64_t kMaxCallsLiedTo = 900;
constexpr std::uint32_t kMaxRepeats = 600;
constexpr std::size_t kMaxMemory = std::size_t{32} << 20;

enum class Step : std::uint8_t { mount, act, lie, claim, wait, kill, upset, call_back, kinds };

constexpr std::array<Duration, 8> kWaits{5ms, 0ms, 60us, 200us, 100ms, 1500ms, 12s, 70s};

/// Edge values, and every status of either version.
std::uint32_t take_word(Input& input) {
  constexpr std::array<std::uint32_t, 12> kEdges{128,   255,      1024,      1025,     4096, 8193,
                                                 65536, 1U << 24, INT32_MAX, 1U << 31, ~3U,  ~0U};
  constexpr std::uint32_t kFirstHighStatus = 10001;
  const std::uint32_t choice = input.u8();
  return choice < 100   ? choice
         : choice < 200 ? kFirstHighStatus + choice - 100
                        : kEdges[choice % kEdges.size()];
}

Lie take_lie(Input& input) {
  constexpr std::array<std::uint32_t, 4> kTimes{1, 2, 20, Lie::kForEver};
  const unsigned kind = input.u8() % (static_cast<unsigned>(Lie::Kind::hang_up) + 1);
  Lie lie{static_cast<Lie::Kind>(kind), input.u8() % std::uint32_t{liar::kTopics},
          take_word(input)};
  const std::uint8_t when = input.u8();
  lie.times = kTimes[when % 4];
  lie.spared = when / 4 % 4;
  lie.place = input.u8();
  if (lie.kind == Lie::Kind::late) {
    lie.value %= 11000;
  }
  return lie;
}

std::string take_name(Input& input) {
  using namespace std::string_literals;
  return input.pick(std::array{""s, "."s, ".."s, "a/b"s, "a\0b"s, "f"s, "d"s, "l"s, "data"s,
                               std::string(liar::kRootHandle), std::string(1024, 'n'),
                               std::string(1025, 'n'), std::string(4100, 'n')});
}

void take_claim(Input& input, Claims& claims) {
  const unsigned which = input.u8() % 15;
  const std::string name = take_name(input);
  const std::uint32_t word = take_word(input);
  const std::uint64_t large = std::uint64_t{word} << 32 | take_word(input);
  const std::array<std::function<void()>, 15> changes{
      [&] { claims.names[word % claims.names.size()] = name; },
      [&] { claims.ending = static_cast<Claims::Ending>(word % 4); },
      [&] { claims.link_target = name; },
      [&] { claims.handle = name; },
      [&] { claims.type = static_cast<nfs::v3::FileType>(word % 9); },
      [&] { claims.size = large; },
      [&] { claims.seconds = static_cast<std::int64_t>(large); },
      [&] { claims.transfer_size = word; },
      [&] { claims.read_size = word % 70000; },
      [&] { claims.write_size = word; },
      [&] {
        claims.verifier_changes = true;
        claims.never_stable = word % 2 != 0;
      },
      [&] { claims.lease_seconds = word; },
      [&] { claims.slots = word; },
      [&] { claims.session_flags = 1U << word % 16; },
      [&] { claims.delegates = static_cast<Claims::Delegates>(word % 3); }};
  changes[which]();
}

void upset(Input& input, liar::LyingServer& server) {
  const std::uint8_t how = input.u8();
  if ((how & 1) != 0) {
    server.model.restart();
  }
  if ((how & 2) != 0) {
    server.hang_up();
  }
  server.model.stateid_epoch += (how & 4) != 0 ? 1 : 0;
  server.model.session = (how & 8) != 0 ? 0 : server.model.session;
  if ((how & 16) != 0) {
    server.stop_lying();
  }
}

/// A proper callback, but for one word.
void call_back(Input& input, liar::LyingServer& server) {
  namespace callback = nfs::v4::callback;
  XdrWriter writer;
  nfs::Encoder encode{writer};
  const auto opcode = static_cast<callback::Opcode>(input.u8() % 17U);
  const nfs::v4::FileHandle file(bytes_of("f"));
  encode(callback::CompoundCall{.minorversion = 2, .count = 2}, callback::Opcode::sequence,
         callback::Sequence::Arguments{.slot = {{server.model.session}, 1}}, opcode);
  if (opcode == callback::Opcode::recall) {
    const auto held = server.model.delegations.find("f");
    const bool is_held = held != server.model.delegations.end();
    encode(callback::Recall::Arguments{is_held ? held->second : nfs::v4::Stateid(), false, file});
  } else if (opcode == callback::Opcode::getattr) {
    encode(callback::Getattr::Arguments{file, {nfs::v4::Attribute::size}});
  } else if (opcode == callback::Opcode::recall_any) {
    encode(callback::RecallAny::Arguments{0, {~0U}});
  } else {
    encode(callback::NotifyLock::Arguments{file, {.name = "1"}});
  }
  Message arguments = writer.finish();
  const std::size_t offset = input.u8() * std::size_t{4};
  const Buffer word = nfs::encode(take_word(input)).stream;
  if (offset < arguments.stream.size()) {
    std::ranges::copy(word.bytes(), arguments.stream.data() + offset);
  }
  server.call_back(std::move(arguments));
}

class Script {
 public:
  Script(NfsVersion version, std::uint8_t transport, std::uint8_t options)
      : mount_(version,
               std::array{Transport::tcp, Transport::rdma, Transport::softrdma}[transport % 3]) {
    const auto has = [options](int bit) { return (options >> bit & 1) != 0; };
    mount_.settings.rpc.max_retries = has(0) ? std::optional(1U) : std::nullopt;
    mount_.settings.rpc.connections = has(1) ? 2 : 1;
    mount_.cache.close_to_open = !has(2);
    mount_.cache.list_with_attributes = !has(3);
    mount_.cache.write_behind_size = has(4) ? 16384 : 1 << 20;
    if (has(5) && version != NfsVersion::v3) {
      mount_.settings.versions = client::ConnectSettings().versions;
    }
    if (has(6)) {
      server_.model.claims.delegates = Claims::Delegates::when_asked;
    }
    mount_.settings.max_delegations = has(7) ? 1 : mount_.settings.max_delegations;
    server_.stops_lying_at_call = kMaxCallsLiedTo;
  }

  /// Each step has the same length, so that a change to one leaves the meaning of the rest.
  void take_step(Input input) {
    const auto step = static_cast<Step>(input.u8() % static_cast<unsigned>(Step::kinds));
    if (step == Step::lie) {
      server_.lies.push_back(take_lie(input));
    } else if (step == Step::claim) {
      take_claim(input, server_.model.claims);
    } else if (!programs_) {
      mount();
    } else if (step == Step::act) {
      programs_->start({static_cast<Action>(input.u8() % Programs::kActions), input.u8(),
                        input.u8(), input.u8()});
      mount_.world.run_for(kWaits[input.u8() % 4]);
    } else if (step == Step::wait) {
      mount_.world.run_for(input.pick(kWaits));
    } else if (step == Step::kill) {
      programs_->kill_all();
    } else if (step == Step::upset) {
      upset(input, server_);
    } else if (step == Step::call_back) {
      call_back(input, server_);
    }
    check();
  }

  void end() {
    mount_.world.run_for(300ms);
    check();
    server_.stop_lying();
    if (programs_) {
      programs_->finish();
      programs_.reset();
      read_a_new_file();
    }
    check();
  }

 private:
  void mount() {
    mounted_honestly_ = !std::exchange(tried_to_mount_, true) && server_.lies.empty() &&
                        server_.model.claims == Claims{.delegates = server_.model.claims.delegates};
    if (mount_.mount()) {
      programs_.emplace(mount_);
    }
    require(programs_ || !mounted_honestly_, "an honest server can be mounted");
  }

  /// A lie at the start may have given the mount a root that does not exist.
  void read_a_new_file() {
    client::FileSystem& files = *mount_.files;
    const client::Caller me{};
    for (int tries = 0; mounted_honestly_; ++tries) {
      require(tries < 30, "the mount works again once the server is honest");
      const auto inode = mount_.run(files.lookups.lookup(me, *files.inodes.root(), "new"));
      const auto file =
          inode ? mount_.run(files.opener.open(me, **inode, client::kMayRead)) : inode.error();
      if (file) {
        const auto data = mount_.run(files.reader.read(nullptr, **file, 0, 8192));
        files.opener.release(*file);
        if (data && data->size() == Claims().size) {
          return;
        }
      }
      mount_.world.run_for(1s);
    }
  }

  void check() const {
    for (const std::string& violation : mount_.world.violations()) {
      fail("no rule is broken, but " + violation);
    }
    require(server_.most_repeats <= kMaxRepeats, "a call is not repeated without a pause");
    require(__sanitizer_get_current_allocated_bytes() < memory_at_start_ + kMaxMemory,
            "memory stays bounded");
  }

  std::size_t memory_at_start_ = __sanitizer_get_current_allocated_bytes();
  liar::SimulatedMount mount_;
  liar::LyingServer& server_ = *mount_.server;
  std::optional<Programs> programs_;
  bool tried_to_mount_ = false;
  bool mounted_honestly_ = false;
};

Seed& add_step(Seed& seed, Step step, std::array<unsigned, kStepSize - 1> arguments = {}) {
  seed.u8(static_cast<unsigned>(step));
  for (const unsigned argument : arguments) {
    seed.u8(argument);
  }
  return seed;
}

void add_action(Seed& seed, Action action, unsigned from, unsigned to, unsigned how) {
  add_step(seed, Step::act, {static_cast<unsigned>(action), from, to, how});
}

/// Inodes 1 and 2 are a file and a link. The file is open, with a lock and with data queued. Most
/// have a server that delegates.
Seed busy_mount(unsigned number) {
  Seed seed;
  add_step(seed.u8(number).u8(number % 5 < 3 ? 64 : 0), Step::mount);
  add_action(seed, Action::lookup, 0, 1, 0);
  add_action(seed, Action::lookup, 0, 2, 3);
  add_action(seed, Action::open, 1, 0, 0);
  add_action(seed, Action::lock, 0, 0, 1);
  add_action(seed, Action::write, 0, 0, 2);
  return seed;
}

}  // namespace

std::vector<Seed> make_client_seeds(NfsVersion version) {
  std::vector<Seed> seeds;
  for (unsigned number = 0; number < Programs::kActions; ++number) {
    const auto action = static_cast<Action>(number);
    const bool on_inode = action > Action::list && action <= Action::open;
    Seed& seed = seeds.emplace_back(busy_mount(number));
    for (const unsigned how : {0, 1, 2, 3, 10, 16}) {
      add_action(seed, action, action == Action::read_link ? 2 : on_inode ? 1 : 0, 0, how);
    }
  }

  // A lie about each topic, under every action. Those that mounting needs come before it too.
  const unsigned topics = version == NfsVersion::v3 ? nfs::v3::Commit::kNumber + 1 : liar::kTopics;
  for (unsigned topic = 0; topic < topics; ++topic) {
    const std::array<unsigned, kStepSize - 1> lie{topic % 9, topic, 107, 0, 3};
    Seed& seed = add_step(seeds.emplace_back(busy_mount(topic)), Step::lie, lie);
    add_step(add_step(seed, Step::call_back, {topic % 2 == 0 ? 4 : topic, 255}), Step::claim,
             {topic, topic, 1});
    add_step(seed, Step::upset, {topic % 4 == 0 ? topic / 4 % 16 : 0});
    for (unsigned number = topic % 2; number < Programs::kActions; number += 2) {
      add_action(seed, static_cast<Action>(number), number > 6 && number < 13 ? 1 : 0, 3,
                 topic % 4);
    }
    add_step(add_step(seed, Step::wait, {5}), Step::kill);
    if (topic % 4 == 1) {
      add_step(add_step(seeds.emplace_back().u8(0).u8(topic), Step::lie, lie), Step::mount);
    }
  }
  return seeds;
}

void run_client_script(NfsVersion version, Input input) {
  const std::uint8_t transport = input.u8();
  Script script(version, transport, input.u8());
  for (std::size_t steps = 0; steps < kMaxSteps && !input.empty(); ++steps) {
    script.take_step(Input(input.bytes(kStepSize)));
  }
  script.end();
}

}  // namespace rpcrdma::fuzz
