#include "rig.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cstdlib>
#include <sstream>

namespace rpcrdma::fabric {

Bytes bytes(std::initializer_list<int> values) {
  Bytes result;
  for (const int value : values) {
    result.push_back(static_cast<std::byte>(value));
  }
  return result;
}

Bytes pattern(std::size_t size, std::uint64_t seed) {
  Buffer buffer = test::patterned(size, seed);
  return {buffer.data(), buffer.data() + size};
}

std::vector<Address> rdma_addresses() {
  const char* list = std::getenv("RPCRDMA_TEST_RDMA_ADDRESS");
  std::istringstream words(list != nullptr ? list : "");
  std::vector<Address> addresses;
  for (std::string word; words >> word;) {
    addresses.push_back(Address::parse(word, 0).value());
  }
  return addresses;
}

Sge Memory::local(std::size_t offset, std::size_t length) {
  return {data.data() + offset, static_cast<std::uint32_t>(length), region->lkey()};
}

RdmaSegment Memory::remote(std::size_t offset, std::size_t length) const {
  return {region->rkey(), static_cast<std::uint32_t>(length),
          reinterpret_cast<std::uintptr_t>(data.data()) + offset};
}

WorkRequest make_wr(Opcode opcode, std::initializer_list<Sge> local, RdmaSegment remote) {
  WorkRequest result{.opcode = opcode, .remote = remote};
  for (const Sge& sge : local) {
    result.sg_list.at(result.num_sge++) = sge;
  }
  return result;
}

void Side::adopt(std::unique_ptr<Endpoint> made) {
  endpoint = std::move(made);
  endpoint->observe(*this);
}

void Side::open_queues() {
  if (!domain) {
    domain = *endpoint->create_domain();
  }
  const auto opened = endpoint->open_queues(domain, kDepths);
  ASSERT_TRUE(opened) << opened.error().detail;
}

Memory& Side::memory(Bytes data, AccessFlags access) {
  Memory& made = *memories.emplace_back(new Memory{std::move(data)});
  made.region = *domain->register_memory(made.data, access);
  return made;
}

void Side::post(std::initializer_list<WorkRequest> chain) {
  const PostResult outcome = endpoint->post(chain);
  EXPECT_EQ(outcome.error, 0);
  EXPECT_EQ(outcome.posted, chain.size());
  posted += outcome.posted;
}

RdmaSegment Side::bind(MemoryWindow& window, Memory& over, Sge range, AccessFlags access) {
  window.rkey = (window.rkey & ~0xffU) | ((window.rkey + 1) & 0xffU);
  WorkRequest request = make_wr(Opcode::bind_mw, {range});
  request.window = window;
  request.region = over.region.get();
  request.access = access;
  post({request});
  return {window.rkey, range.length, reinterpret_cast<std::uintptr_t>(range.data)};
}

void Side::on_received(ReceiveCompletion wc) {
  EXPECT_TRUE(established && !fault);
  receive_completions.push_back(wc);
}

void Side::on_completed(std::size_t count) {
  EXPECT_TRUE(established && !fault);
  completed += count;
}

void Side::on_failed(Fault cause) {
  EXPECT_FALSE(fault) << "a second failure: " << cause.detail;
  fault = std::move(cause);
}

bool LoopTest::until(const std::function<bool()>& done) {
  return test::run_until(*loop, done, std::chrono::seconds(30));
}

void FabricTest::listen(const Address& local) {
  auto made =
      fabric->listen(local, {},
                     {.on_connection =
                          [this](std::unique_ptr<Endpoint> endpoint) {
                            caller = std::make_unique<Side>();
                            caller->adopt(std::move(endpoint));
                          },
                      .on_lost = [this](Fault fault) { listener_fault = std::move(fault); }});
  ASSERT_TRUE(made) << made.error().detail;
  listener = *std::move(made);
}

void FabricTest::start_connect(Side& from, const Address& peer, const ConnectionParams& offer) {
  auto made = fabric->connect(peer, {});
  if (!made) {
    from.fault = made.error();
    return;
  }
  from.adopt(*std::move(made));
  ASSERT_TRUE(until([&] { return from.routed || from.fault; }));
  if (!from.fault) {
    from.open_queues();
    ASSERT_TRUE(from.endpoint->establish(offer));
  }
}

void FabricTest::take_call(Side& to) {
  ASSERT_TRUE(until([&] { return caller != nullptr; }));
  to.adopt(std::move(std::exchange(caller, nullptr)->endpoint));
  to.open_queues();
}

void FabricTest::connect(Side& from, Side& to) {
  const ConnectionParams offer{.ird = 8, .ord = 8};
  ASSERT_NO_FATAL_FAILURE(start_connect(from, listener->address(), offer));
  ASSERT_FALSE(from.fault) << from.fault->detail;
  ASSERT_NO_FATAL_FAILURE(take_call(to));
  ASSERT_TRUE(to.endpoint->establish(offer));
  ASSERT_TRUE(until([&] { return from.established && to.established; }));
}

testing::AssertionResult FabricTest::completes(Side& side) {
  if (until([&] { return side.completed == side.posted || side.fault; }) && !side.fault) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << (side.fault ? side.fault->detail : "it hangs");
}

RawSocket::RawSocket(int socket) : socket_(socket) {
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::fcntl(socket, F_SETFL, O_NONBLOCK);
}

RawSocket RawSocket::listen(const Address& local) {
  sockaddr_storage storage{};
  const socklen_t length = local.to_sockaddr(storage);
  const int socket = ::socket(storage.ss_family, SOCK_STREAM, 0);
  EXPECT_EQ(::bind(socket, reinterpret_cast<sockaddr*>(&storage), length), 0);
  EXPECT_EQ(::listen(socket, 8), 0);
  return RawSocket(socket);
}

RawSocket RawSocket::connect(const Address& peer) {
  sockaddr_storage storage{};
  const socklen_t length = peer.to_sockaddr(storage);
  const int socket = ::socket(storage.ss_family, SOCK_STREAM, 0);
  EXPECT_EQ(::connect(socket, reinterpret_cast<sockaddr*>(&storage), length), 0);
  return RawSocket(socket);
}

Address RawSocket::address() const {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  ::getsockname(get(), reinterpret_cast<sockaddr*>(&storage), &length);
  return *Address::from_sockaddr(reinterpret_cast<sockaddr&>(storage));
}

std::optional<RawSocket> RawSocket::accept() const {
  const int socket = ::accept(get(), nullptr, nullptr);
  return socket >= 0 ? std::optional(RawSocket(socket)) : std::nullopt;
}

void RawSocket::send(std::span<const std::byte> data) const {
  EXPECT_EQ(::send(get(), data.data(), data.size(), MSG_NOSIGNAL), std::ssize(data));
}

std::size_t RawSocket::pull() {
  std::array<std::byte, 65536> room;
  while (!end) {
    const ssize_t count = ::recv(get(), room.data(), room.size(), 0);
    if (count > 0) {
      input.insert(input.end(), room.begin(), room.begin() + count);
    } else if (count < 0 && errno == EAGAIN) {
      break;
    } else {
      end = count == 0 ? 0 : errno;
    }
  }
  return input.size();
}

void RawSocket::go_silent() const {
  sock_filter drop BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog program{1, &drop};
  EXPECT_EQ(::setsockopt(get(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program), 0);
}

}  // namespace rpcrdma::fabric
