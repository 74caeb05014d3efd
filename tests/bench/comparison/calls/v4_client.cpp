#include <filesystem>
#include <random>

#include "nfs/v4/operations.hpp"
#include "nfs_client.hpp"

namespace rpcrdma::comparison {
namespace {

namespace v4 = nfs::v4;

/// A COMPOUND of a stated number of operations.
class Request4 {
 public:
  explicit Request4(std::uint32_t count) {
    nfs::Encoder{writer_}(v4::CompoundCall{.minorversion = 2, .count = count});
  }

  template <typename Wire>
  Request4& add(const typename Wire::Arguments& arguments = {}) {
    nfs::Encoder{writer_}(Wire::kNumber, arguments);
    return *this;
  }

  Request4& add_encoded(const Buffer& operations) {
    writer_.put_fixed(operations.bytes());
    return *this;
  }

  Message finish() { return writer_.finish(); }

 private:
  XdrWriter writer_;
};

/// The results of the first such operation. Before it there may be only SEQUENCE, OPEN, and results
/// that are a status alone.
template <typename Wire>
typename Wire::Results results_of(const Message& reply) {
  XdrReader reader(reply);
  nfs::decode<v4::CompoundReply>(reader);
  for (auto opcode = v4::Opcode{reader.get_u32()}; opcode != Wire::kNumber && reader.ok();
       opcode = v4::Opcode{reader.get_u32()}) {
    if (opcode == v4::Opcode::sequence) {
      nfs::decode<v4::Sequence::Results>(reader);
    } else if (opcode == v4::Opcode::open) {
      nfs::decode<v4::Open::Results>(reader);
    } else {
      reader.get_u32();
    }
  }
  return nfs::decode<typename Wire::Results>(reader).value();
}

/// Each stream has the slot of its number.
class V4Client final : public NfsClient {
 public:
  V4Client(CallLoop& calls, const Target& target)
      : calls_(calls),
        target_(target),
        client_(calls.loop(), target.server),
        seqids_(target.depth) {
    create_session();
    await(in_slot(0, 1).add<v4::ReclaimComplete>());
    const std::filesystem::path path = std::filesystem::path(target.server.path).relative_path();
    const auto steps = static_cast<std::uint32_t>(std::distance(path.begin(), path.end()));
    Request4 walk = in_slot(0, steps + 2);
    walk.add<v4::Putrootfh>();
    for (const std::filesystem::path& name : path) {
      walk.add<v4::Lookup>({name});
    }
    root_ = results_of<v4::Getfh>(await(walk.add<v4::Getfh>())).file;
    const Message opened =
        await(at(0, root_, 2).add<v4::Open>(opening(target.file)).add<v4::Getfh>());
    stateid_ = {0, results_of<v4::Open>(opened).stateid.other};
    file_ = results_of<v4::Getfh>(opened).file;
  }

  void read(std::uint32_t stream, std::uint64_t offset, std::uint32_t size, Task done) override {
    const auto check = [size](const Message& reply) {
      expect_size(results_of<v4::Read>(reply).data.size(), size);
    };
    call(at(stream, file_).add<v4::Read>({stateid_, offset, size}), checked(check, std::move(done)),
         size);
  }

  void write(std::uint32_t stream, std::uint64_t offset, Buffer data, StableHow stable,
             Task done) override {
    const auto check = [size = data.size()](const Message& reply) {
      expect_size(results_of<v4::Write>(reply).count, size);
    };
    call(at(stream, file_).add<v4::Write>({stateid_, offset, stable, std::move(data)}),
         checked(check, std::move(done)));
  }

  /// Three calls, as from a mount: OPEN, CLOSE and REMOVE.
  void create_and_remove(std::uint32_t stream, const std::string& name, Task done) override {
    auto remove = [this, stream, name, then = std::move(done)](const Message&) mutable {
      call(at(stream, root_).add<v4::Remove>({name}), ignored(std::move(then)));
    };
    auto close = [this, stream, then = std::move(remove)](const Message& opened) mutable {
      call(at(stream, results_of<v4::Getfh>(opened).file)
               .add<v4::Close>({.stateid = results_of<v4::Open>(opened).stateid}),
           std::move(then));
    };
    v4::Open::Arguments creating = opening(name);
    creating.create = {.mode = v4::CreateMode::guarded, .attributes = {.mode = 0644}};
    call(at(stream, root_, 2).add<v4::Open>(creating).add<v4::Getfh>(), std::move(close));
  }

  void open(std::uint32_t stream, Task done) override {
    call(at(stream, root_).add<v4::Open>(opening(target_.file)), ignored(std::move(done)));
  }

  /// Each PUTFH makes the server forget what it has seen of the file.
  void getattrs(std::uint32_t stream, std::uint32_t count, Task done) override {
    using enum v4::Attribute;
    constexpr v4::Bitmap kOfStat{type,       change,      size,          fsid,        fileid,
                                 mode,       numlinks,    owner,         owner_group, rawdev,
                                 space_used, time_access, time_metadata, time_modify};
    if (getattrs_.empty()) {
      XdrWriter writer;
      for (std::uint32_t asked = 0; asked < count; ++asked) {
        nfs::Encoder{writer}(v4::Putfh::kNumber, file_, v4::Getattr::kNumber, kOfStat);
      }
      getattrs_ = writer.finish().stream;
    }
    call(in_slot(stream, 2 * count).add_encoded(getattrs_), ignored(std::move(done)));
  }

  void commit() override { await(at(0, file_).add<v4::Commit>()); }

  void leave() override {
    await(at(0, file_).add<v4::Close>({.stateid = stateid_}));
    await(Request4(1).add<v4::DestroySession>(session_));
    await(Request4(1).add<v4::DestroyClientid>(id_));
  }

 private:
  using Continuation = Function<void(const Message&)>;

  void create_session() {
    const std::string name = fmt::format("compare-{:x}", std::random_device()());
    const auto known = results_of<v4::ExchangeId>(await(
        Request4(1).add<v4::ExchangeId>({.co_ownerid = name, .flags = v4::kExchgidUseNonPnfs})));
    constexpr std::uint32_t kLargest = kMebibyte + 4096;
    const auto made = results_of<v4::CreateSession>(await(Request4(1).add<v4::CreateSession>(
        {.clientid = known.clientid,
         .sequenceid = known.sequenceid,
         .fore_chan_attrs = {0, kLargest, kLargest, 4096, 64, target_.depth},
         .back_chan_attrs = {0, 4096, 4096, 0, 2, 1},
         .callbacks = {0x4000'0000, {{}}}})));
    if (made.fore_chan_attrs.maxrequests < target_.depth) {
      die("the session has too few slots");
    }
    id_ = known.clientid;
    session_ = made.sessionid;
  }

  v4::Open::Arguments opening(const std::string& name) const {
    return {
        .share_access = v4::kShareBoth | v4::kWantNoDeleg, .owner = {id_, "owner"}, .name = name};
  }

  Request4 in_slot(std::uint32_t slot, std::uint32_t count) {
    Request4 request(1 + count);
    request.add<v4::Sequence>({{session_, ++seqids_[slot], slot, target_.depth - 1}});
    return request;
  }

  Request4 at(std::uint32_t slot, const v4::FileHandle& file, std::uint32_t count = 1) {
    return std::move(in_slot(slot, 1 + count).add<v4::Putfh>(file));
  }

  template <typename Check>
  static Continuation checked(Check check, Task done) {
    return [check, then = std::move(done)](const Message& reply) {
      check(reply);
      then();
    };
  }

  static Continuation ignored(Task done) {
    return checked([](const Message&) {}, std::move(done));
  }

  void call(Request4& request, Continuation then, std::size_t bulk_size = 0) {
    calls_.call(client_,
                {.program = v4::kProgram,
                 .version = v4::kVersion,
                 .procedure = v4::kCompoundProcedure,
                 .credentials = target_.user,
                 .arguments = request.finish(),
                 .max_results_size = bulk_size > 0 ? 128U : 2048U,
                 .max_bulk_size = bulk_size},
                std::move(then));
  }

  Message await(Request4& request) {
    Message reply;
    call(request, [&](const Message& results) { reply = results.share(); });
    calls_.run();
    return reply;
  }

  CallLoop& calls_;
  Target target_;
  Client client_;
  std::vector<std::uint32_t> seqids_;
  v4::ClientId id_ = 0;
  v4::SessionId session_;
  v4::FileHandle root_;
  v4::FileHandle file_;
  v4::Stateid stateid_;
  Buffer getattrs_;  ///< Encoded once, so that the call costs the client little.
};

}  // namespace

std::unique_ptr<NfsClient> connect_v4(CallLoop& calls, const Target& target) {
  return std::make_unique<V4Client>(calls, target);
}

}  // namespace rpcrdma::comparison
