#pragma once

#include <fcntl.h>

#include <deque>
#include <fstream>

#include "../exports/fake_name_service.hpp"
#include "peer.hpp"
#include "server/service/file_service.hpp"

// A whole server on loopback, which exports a directory with one file.
namespace rpcrdma::server::test_v4 {

namespace fs = std::filesystem;
using wire::LockType;
using Health = storage::FakeNameService::Health;

class V4State : public testing::TestWithParam<Transport> {
 protected:
  void SetUp() override {
    fs::create_directory(top_);
    fs::permissions(top_, fs::perms::all);
    std::ofstream(top_ / "file") << "contents";
    names_->add_host("node.example.org", "127.0.0.1");
    start();
  }
  ~V4State() override { names_->set(Health::up); }

  storage::ExportTable table(const std::string& clients) {
    return storage::parse_exports(top_.string() + " -rw,no_root_squash,fsid=0 " + clients,
                                  "exports", names_)
        .table;
  }

  /// Starts a new server on the same state directory, as after a crash.
  void start(std::chrono::seconds lease = std::chrono::hours(1), std::size_t loops = 1) {
    peers_.clear();
    replace_server(lease, loops, {});
  }

  /// Stops the server cleanly, and has the next take over its state. The peers must connect again.
  void hand_over(const std::function<void()>& meanwhile) {
    peers_.clear();
    permit_.reset();
    server_.reset();
    ASSERT_TRUE(service_->drain(std::chrono::seconds(60)));
    HandoverState saved = service_->save_state();
    service_.reset();
    meanwhile();
    replace_server(std::chrono::hours(1), 1, std::move(saved));
  }

  void replace_server(std::chrono::seconds lease, std::size_t loops, HandoverState saved) {
    permit_.reset();
    server_.reset();
    service_.reset();
    auto store = storage::FileStore::open(
        table("127.0.0.1(insecure)"),
        {.state_directory = scratch_.path() / "state", .logger = log_, .names = names_});
    service_.emplace(*std::move(store), ServiceOptions{.logger = log_, .lease_time = lease});
    ASSERT_TRUE(saved.state.empty() || service_->restore_state(saved));
    server_.emplace(*loop_, ServerOptions{.threads = loops});
    permit_ = service_->serve_on(*server_);
    url_ = server_->listen({GetParam(), "127.0.0.1", 0})->url;
  }

  Peer& new_peer(const std::string& name) { return peers_.emplace_back(*loop_, url_, name); }

  Peer& joined(const std::string& name) {
    Peer& peer = new_peer(name);
    peer.join(65536, 1024);
    peer.end_reclaims();
    root_ = peer.find("");
    return peer;
  }

  Peer::Opened open(Peer& peer, std::uint32_t access = wire::kShareBoth, std::uint32_t deny = 0) {
    return peer.open(root_, {.share_access = access, .share_deny = deny, .name = "file"});
  }

  static Peer::Opened reclaim(Peer& peer, const Peer::Opened& lost, std::uint32_t deny = 0) {
    return peer.open(lost.file, {.share_access = wire::kShareBoth,
                                 .share_deny = deny,
                                 .claim = wire::OpenClaimType::previous});
  }

  static Status write(Peer& peer, const Peer::Opened& opened) {
    return peer
        .run<wire::Write>(opened.file, {.stateid = opened.state, .data = test::patterned(4, 1)})
        .status;
  }

  /// As another program on the server would. The lock lasts as long as the descriptor.
  UniqueFd lock_locally(short type, off_t start, off_t length) const {
    UniqueFd file(::open((top_ / "file").c_str(), O_RDWR | O_CLOEXEC));
    const struct flock lock{
        .l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return ::fcntl(file.get(), F_OFD_SETLK, &lock) == 0 ? std::move(file) : UniqueFd();
  }

  void await_notifications(const Peer& peer, std::size_t count) {
    ASSERT_TRUE(test::run_until(*loop_, [&] { return peer.notifications.size() >= count; }));
  }

  test::ScratchDirectory scratch_;
  fs::path top_ = scratch_.path() / "top";
  std::shared_ptr<storage::FakeNameService> names_ = std::make_shared<storage::FakeNameService>();
  std::shared_ptr<test::RecordingLogger> log_ = std::make_shared<test::RecordingLogger>();
  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  std::optional<FileService> service_;
  std::optional<Server> server_;
  CallbackPermit permit_;
  std::deque<Peer> peers_;
  Url url_;
  wire::FileHandle root_;
};

}  // namespace rpcrdma::server::test_v4
