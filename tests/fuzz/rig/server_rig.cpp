#include "fuzz/rig/server_rig.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "nfs/v4/callbacks.hpp"

namespace rpcrdma::fuzz {
namespace {

constexpr std::uint32_t kLastFragment = 1U << 31;

/// With a logger the server composes its records, which hold the peer's text.
struct SilentLogger final : Logger {
  void write(LogRecord /*record*/) override {}
};

ServedTree& shared_tree() {
  static ServedTree tree;
  return tree;
}

EventLoop& shared_loop() {
  static const std::unique_ptr<EventLoop> loop = *EventLoop::create();
  return *loop;
}

std::string as_record(const std::string& body) {
  return plain_xdr(nfs::encode(kLastFragment | static_cast<std::uint32_t>(body.size()))) + body;
}

std::string call_header(const ServerRig::Sent& sent) {
  constexpr std::array<std::uint32_t, 7> kUsers{0, 0, 0, 1000, 2000, 65534, ~0U};
  XdrWriter writer;
  nfs::Encoder put(writer);
  put(sent.xid, 0U, 2U, sent.program, sent.version, sent.procedure);
  if (const std::size_t index = sent.user % (kUsers.size() + 1); index < kUsers.size()) {
    put(1U, 24U, 0U, 0U, kUsers.at(index), kUsers.at(index), 1U, 1000U);
  } else {
    put(0U, 0U);
  }
  put(0U, 0U);
  return plain_xdr(writer.finish());
}

/// With no `results`, the reply is cut short before those of CB_SEQUENCE.
std::string callback_reply(std::uint32_t xid, XdrReader& call, const std::string& results) {
  namespace callback = nfs::v4::callback;
  std::array<std::uint32_t, 5> words{};
  std::string credentials;
  callback::CompoundCall header;
  callback::Opcode opcode{};
  callback::Sequence::Arguments slot;
  nfs::Decoder get(call);
  std::ranges::for_each(words, [&](std::uint32_t& word) { get(word); });
  get.text(credentials, 400);
  get(words[0], words[1], header, opcode, slot, opcode);
  require(call.ok() && header.count == 2, "a callback decodes");
  XdrWriter writer;
  nfs::Encoder put(writer);
  put(xid, 1U, 0U, 0U, 0U, 0U, nfs::v4::CompoundReply{.count = 2});
  if (!results.empty()) {
    put(callback::Opcode::sequence, callback::Sequence::Results{}, opcode);
  }
  return plain_xdr(writer.finish()) + results;
}

/// On a starved machine an export can take so long to open that the store goes on without it.
void await_exports(storage::FileStore& store) {
  const auto is_waiting = [](const storage::ExportStatus& one) {
    return one.state == storage::ExportState::not_answering;
  };
  while (std::ranges::any_of(store.exports(), is_waiting)) {
    store.recheck_exports();
  }
}

}  // namespace

std::string plain_xdr(const Message& message) {
  std::string bytes(message.size(), '\0');
  message.copy_to(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void damage(std::string& bytes, Input& input) {
  const std::uint8_t how = input.u8() % 4;
  const std::size_t back = std::min<std::size_t>(input.u8(), bytes.size());
  const std::string_view other = text_of(input.rest());
  if (how == 0) {
    bytes = other;
  } else {
    bytes.replace(bytes.size() - back, how == 1 ? back : other.size(), other);
  }
}

ServerRig::ServerRig(std::uint8_t style)
    : tree_(shared_tree()),
      loop_(shared_loop()),
      indexes_(style % 4 == 1),
      crosses_(style / 4 % 4 == 1) {
  tree_.reset();
  start({});
}

ServerRig::~ServerRig() {
  for (std::size_t peer = 0; peer < kPeers; ++peer) {
    if (lines_.at(peer).socket) {
      Sent null{.peer = peer, .program = nfs::v3::kProgram, .version = nfs::v3::kVersion};
      require(call(null).has_value(), "the server still answers");
    }
  }
  stop(false);
  tree_.require_guarded_files_unchanged();
}

void ServerRig::start(server::HandoverState saved_state) {
  const auto logger = std::make_shared<SilentLogger>();
  auto store = storage::FileStore::open(tree_.exports(is_narrow_, crosses_),
                                        {ServedTree::kStateDirectory, logger, indexes_});
  require(static_cast<bool>(store), "the store opens");
  await_exports(**store);
  service_.emplace(std::move(*store),
                   server::ServiceOptions{.logger = logger,
                                          .lease_time = std::chrono::hours(1),
                                          .longest_wait = std::chrono::milliseconds(1)});
  require(saved_state.state.empty() || service_->restore_state(saved_state),
          "a server takes the last one's state");
  server_.emplace(loop_);
  permit_ = service_->serve_on(*server_);
  port_ = server_->listen({Transport::tcp, "127.0.0.1", 0})->url.port;
}

server::HandoverState ServerRig::stop(bool hands_over) {
  lines_ = {};
  permit_.reset();
  server_.reset();
  require(service_->drain(std::chrono::minutes(1)), "no worker is stuck");
  (void)service_->report();
  server::HandoverState saved_state = hands_over ? service_->save_state() : server::HandoverState();
  service_.reset();
  return saved_state;
}

void ServerRig::restart(bool hands_over) { start(stop(hands_over)); }

void ServerRig::reload() {
  is_narrow_ = !is_narrow_;
  require(static_cast<bool>(service_->store().reload(tree_.exports(is_narrow_, crosses_))),
          "the exports reload");
  await_exports(service_->store());
  service_->exports_changed();
}

std::vector<storage::Handle> ServerRig::known_handles() {
  storage::FileStore& store = service_->store();
  std::vector<storage::Handle> handles;
  const auto add = [&](const char* host, const char* top, std::vector<const char*> names) {
    const storage::NfsCaller caller{*Address::parse(host, 700), Credentials{}};
    const storage::Handle root = *store.mount(caller, fmt::format("{}/{}", ServedTree::kTop, top));
    for (const char* name : names) {
      handles.push_back(store.lookup(caller, root, name)->file.value().handle);
    }
  };
  add("127.0.0.1", "rw", {"file", ".", "link", "directory", "fifo", "up"});
  add("127.0.0.1", "squashed", {".", "file", "canary", "closed"});
  add("127.0.0.1", "ro", {".", "file", "state"});
  add(ServedTree::kOtherHost, "unlisted", {".", "canary"});
  return handles;
}

void ServerRig::disconnect(std::size_t peer) { lines_.at(peer) = {}; }

ServerRig::Line& ServerRig::line_of(std::size_t peer) {
  constexpr std::array<std::uint32_t, kPeers> kHosts{0, 0, 1, 8};
  Line& line = lines_.at(peer);
  if (line.socket) {
    return line;
  }
  line.socket.reset(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int socket = line.socket.get();
  const linger no_time_wait{1, 0};
  const int on = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &no_time_wait, sizeof no_time_wait);
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const sockaddr_in from{AF_INET, 0, {htonl(INADDR_LOOPBACK + kHosts.at(peer))}};
  const sockaddr_in to{AF_INET, htons(port_), {htonl(INADDR_LOOPBACK)}};
  require(::bind(socket, reinterpret_cast<const sockaddr*>(&from), sizeof from) == 0 &&
              ::connect(socket, reinterpret_cast<const sockaddr*>(&to), sizeof to) == 0,
          "the server takes a connection");
  return line;
}

/// With no reply it never returns, which libFuzzer reports as a timeout.
std::string ServerRig::await_record(Line& line) {
  static std::array<char, 65536> piece;
  const int socket = line.socket.get();
  while (true) {
    const std::uint32_t mark = XdrReader(bytes_of(line.incoming)).get_u32();
    if (const std::size_t size = mark & ~kLastFragment; line.incoming.size() >= 4 + size) {
      require(mark >= kLastFragment, "a record is one fragment");
      std::string record = line.incoming.substr(4, size);
      line.incoming.erase(0, 4 + size);
      return record;
    }
    const ssize_t sent =
        ::send(socket, line.outgoing.data(), line.outgoing.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    line.outgoing.erase(0, static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
    const auto watch = loop_.watch(socket, {.readable = true, .writable = !line.outgoing.empty()},
                                   [this](Readiness) { loop_.stop(); });
    loop_.run();
    const ssize_t got = ::recv(socket, piece.data(), piece.size(), MSG_DONTWAIT);
    require(got > 0 || (got < 0 && errno == EAGAIN), "the server keeps the connection");
    line.incoming.append(piece.data(), static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
  }
}

std::optional<Message> ServerRig::call(Sent& sent) {
  sent.xid = sent.xid != 0 ? sent.xid : ++last_xid_;
  knows_secret_ = knows_secret_ || tree_.holds_secret(bytes_of(sent.arguments));
  Line& line = line_of(sent.peer);
  line.outgoing += as_record(call_header(sent) + sent.arguments);
  while (true) {
    const std::string record = await_record(line);
    require(knows_secret_ || !tree_.holds_secret(bytes_of(record)), "no secret is revealed");
    XdrReader reader(bytes_of(record));
    const std::uint32_t xid = reader.get_u32();
    if (!reader.get_bool()) {
      line.outgoing += as_record(callback_reply(xid, reader, callback_results_));
      continue;
    }
    require(xid == sent.xid, "each call gets one reply");
    require(reader.get_u32() == 0 && reader.get_u64() == 0, "RPC accepts a sound header");
    const std::uint32_t outcome = reader.get_u32();
    constexpr std::uint32_t kGarbageArguments = 4;
    require(reader.ok() && outcome <= kGarbageArguments, "no call is a fault of the server");
    if (outcome != 0) {
      return std::nullopt;
    }
    return Message{Buffer::copy_of(bytes_of(record).subspan(reader.offset()))};
  }
}

}  // namespace rpcrdma::fuzz
