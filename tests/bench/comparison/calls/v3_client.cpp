#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "nfs_client.hpp"

namespace rpcrdma::comparison {
namespace {

namespace v3 = nfs::v3;

class V3Client final : public NfsClient {
 public:
  V3Client(CallLoop& calls, const Target& target)
      : calls_(calls), target_(target), client_(calls.loop(), target.server) {
    Url mountd = target.server;
    mountd.port = target.mount_port;
    std::optional<Client> other;
    calls_.call(mountd.port == target.server.port ? client_ : other.emplace(calls.loop(), mountd),
                as_user<nfs::mount3::Mount>({target.server.path}), [this](const Message& results) {
                  root_ = nfs::decode<nfs::mount3::MountResults>(results).value().fhandle;
                });
    calls_.run();
    call<v3::Lookup>({root_, target_.file}, [this](const auto& found) { file_ = found.file; });
    calls_.run();
  }

  void read(std::uint32_t /*stream*/, std::uint64_t offset, std::uint32_t size,
            Task done) override {
    call<v3::Read>({file_, offset, size}, [size, then = std::move(done)](const auto& results) {
      expect_size(results.data.size(), size);
      then();
    });
  }

  void write(std::uint32_t /*stream*/, std::uint64_t offset, Buffer data, StableHow stable,
             Task done) override {
    const auto size = static_cast<std::uint32_t>(data.size());
    call<v3::Write>({file_, offset, size, stable, std::move(data)},
                    [size, then = std::move(done)](const auto& results) {
                      expect_size(results.count, size);
                      then();
                    });
  }

  void create_and_remove(std::uint32_t /*stream*/, const std::string& name, Task done) override {
    call<v3::Create>({{root_, name}, v3::CreateMode::guarded, {.mode = 0644}},
                     [this, name, then = std::move(done)](const auto& /*created*/) mutable {
                       call<v3::Remove>({root_, name},
                                        [last = std::move(then)](const auto&) { last(); });
                     });
  }

  void open(std::uint32_t /*stream*/, Task done) override {
    call<v3::Lookup>({root_, target_.file}, [then = std::move(done)](const auto&) { then(); });
  }

  void commit() override {
    call<v3::Commit>({file_}, [](const auto&) {});
    calls_.run();
  }

 private:
  template <typename Wire>
  Call as_user(const typename Wire::Arguments& arguments) const {
    Call made = nfs::make_call<Wire>(arguments);
    made.credentials = target_.user;
    return made;
  }

  template <typename Wire, typename Then>
  void call(const typename Wire::Arguments& arguments, Then then) {
    calls_.call(client_, as_user<Wire>(arguments),
                [next = std::move(then)](const Message& results) mutable {
                  next(nfs::decode<typename Wire::Results>(results).value());
                });
  }

  CallLoop& calls_;
  Target target_;
  Client client_;
  v3::FileHandle root_;
  v3::FileHandle file_;
};

}  // namespace

std::unique_ptr<NfsClient> connect_v3(CallLoop& calls, const Target& target) {
  return std::make_unique<V3Client>(calls, target);
}

}  // namespace rpcrdma::comparison
