#pragma once

#include <gtest/gtest.h>

#include <numeric>
#include <string>
#include <vector>

#include "nfs/v4/operations.hpp"
#include "rpcrdma/client.hpp"
#include "testing/helpers.hpp"

// A client of version 4 that does only what a test tells it to.
namespace rpcrdma::server::test_v4 {

namespace wire = nfs::v4;
using nfs::Status;

/// Some operations of a COMPOUND.
class Script {
 public:
  template <typename Wire>
  Script&& add(const typename Wire::Arguments& arguments = {}) && {
    const Message encoded = nfs::encode(Step<Wire>{arguments});
    encoded.copy_to(steps_.emplace_back(encoded.size()));
    return std::move(*this);
  }

  Script&& then(const Script& more) && {
    steps_.insert(steps_.end(), more.steps_.begin(), more.steps_.end());
    return std::move(*this);
  }

  Message encode(std::uint32_t minor_version) const {
    XdrWriter writer;
    nfs::Encoder{writer}(
        wire::CompoundCall{"", minor_version, static_cast<std::uint32_t>(steps_.size())});
    for (const auto& step : steps_) {
      writer.put_fixed(step);
    }
    return writer.finish();
  }

 private:
  template <typename Wire>
  struct Step {
    const typename Wire::Arguments& arguments;

    static void fields(auto& self, auto& coder) { coder(Wire::kNumber, self.arguments); }
  };

  std::vector<std::vector<std::byte>> steps_;
};

inline Script at(const wire::FileHandle& file) { return Script().add<wire::Putfh>(file); }

/// The results of a COMPOUND, to be taken in order.
class Answer {
 public:
  explicit Answer(Message results)
      : results_(std::make_unique<Message>(std::move(results))),
        reader_(*results_),
        header_(nfs::decode<wire::CompoundReply>(reader_).value()) {}

  Status status() const { return header_.status; }
  std::uint32_t count() const { return header_.count; }
  std::span<const std::byte> bytes() const { return results_->stream.bytes(); }

  /// Passes over any SEQUENCE and any results that are only a status. If one of those is the last,
  /// its status stands in.
  template <typename Wire>
  typename Wire::Results take() {
    while (reader_.remaining() > 0) {
      const auto opcode = static_cast<wire::Opcode>(reader_.get_u32());
      if (opcode == Wire::kNumber) {
        return nfs::decode<typename Wire::Results>(reader_).value();
      }
      if (opcode == wire::Opcode::sequence) {
        nfs::decode<wire::Sequence::Results>(reader_);
      } else {
        reader_.get_u32();
      }
    }
    return {.status = status()};
  }

 private:
  std::unique_ptr<Message> results_;
  XdrReader reader_;
  wire::CompoundReply header_;
};

class Peer {
 public:
  using Pending = std::shared_ptr<std::optional<Result<Reply>>>;

  struct Opened {
    Status status = Status::ok;
    wire::FileHandle file;
    wire::Stateid state;
    wire::OpenDelegation delegation;
  };

  Peer(EventLoop& loop, const Url& url, std::string name)
      : loop_(loop), client_(loop, url), name_(std::move(name)) {
    Program callbacks{kCallbackProgram, wire::callback::kVersion};
    callbacks.procedures[wire::kCompoundProcedure].handler = [this](Request request) {
      take_callback(std::move(request));
    };
    client_.serve(std::move(callbacks));
  }

  Pending start(Message arguments) {
    const auto pending = std::make_shared<Pending::element_type>();
    client_.call({.program = wire::kProgram,
                  .version = wire::kVersion,
                  .procedure = wire::kCompoundProcedure,
                  .credentials = user,
                  .arguments = std::move(arguments),
                  .max_results_size = 65536},
                 [pending](Result<Reply> reply) { *pending = std::move(reply); });
    return pending;
  }

  Result<Reply> await(const Pending& pending) {
    EXPECT_TRUE(test::run_until(loop_, [&] { return pending->has_value(); }));
    return std::move(pending->value());
  }

  Answer answer_to(const Pending& pending) { return Answer(std::move(await(pending)->results)); }

  /// As it is, with no SEQUENCE added.
  Answer send(const Script& script, std::uint32_t minor_version = 2) {
    return answer_to(start(script.encode(minor_version)));
  }

  Script in_next_slot(const Script& script, bool cache_reply = false) {
    return Script().add<wire::Sequence>({{session, ++sequence}, cache_reply}).then(script);
  }

  Answer run(const Script& script) { return send(in_next_slot(script)); }

  template <typename Wire>
  typename Wire::Results run(const wire::FileHandle& file,
                             const typename Wire::Arguments& arguments) {
    return run(at(file).add<Wire>(arguments)).template take<Wire>();
  }

  wire::ExchangeId::Results introduce() {
    return send(Script().add<wire::ExchangeId>({.co_ownerid = name_})).take<wire::ExchangeId>();
  }

  /// Gets a session, and may then reclaim.
  void join(std::uint32_t max_size = 65536, std::uint32_t max_operations = 16) {
    const auto known = introduce();
    const wire::ChannelAttrs limits{0, max_size, max_size, 4096, max_operations, 4};
    const auto made = send(Script().add<wire::CreateSession>({known.clientid,
                                                              known.sequenceid,
                                                              wire::kCreateSessionConnBackChan,
                                                              limits,
                                                              limits,
                                                              {kCallbackProgram, {{}}}}))
                          .take<wire::CreateSession>();
    ASSERT_EQ(made.status, Status::ok);
    id = known.clientid;
    session = made.sessionid;
    sequence = 0;
  }

  void end_reclaims() {
    ASSERT_EQ(run(Script().add<wire::ReclaimComplete>()).status(), Status::ok);
  }

  wire::FileHandle find(const std::filesystem::path& path) {
    const auto walk =
        std::accumulate(path.begin(), path.end(), Script().add<wire::Putrootfh>(),
                        [](Script so_far, const std::filesystem::path& name) -> Script {
                          return std::move(so_far).add<wire::Lookup>({name});
                        });
    return run(Script(walk).add<wire::Getfh>()).take<wire::Getfh>().file;
  }

  Opened open(const wire::FileHandle& where, wire::Open::Arguments arguments) {
    arguments.share_access |= wants_delegations ? 0 : wire::kWantNoDeleg;
    Answer answer = run(at(where).add<wire::Open>(arguments).add<wire::Getfh>());
    const wire::Open::Results opened = answer.take<wire::Open>();
    return {answer.status(), answer.take<wire::Getfh>().file, opened.stateid, opened.delegation};
  }

  wire::Lock::Results lock(const Opened& opened, wire::LockType type, std::uint64_t offset,
                           std::uint64_t length, bool reclaim = false) {
    return run<wire::Lock>(opened.file,
                           {type, reclaim, offset, length, true, opened.state, {id, name_}});
  }

  Client& client() { return client_; }

  Credentials user{::geteuid(), ::getegid()};
  wire::ClientId id = 0;
  wire::SessionId session;
  std::uint32_t sequence = 0;

  /// With the sequence number of each.
  std::vector<std::pair<std::uint32_t, wire::callback::NotifyLock::Arguments>> notifications;

  bool wants_delegations = false;
  std::vector<wire::callback::Recall::Arguments> recalls;
  Status recall_status = Status::ok;
  wire::Fattr held_attributes;  ///< The answer to CB_GETATTR.

 private:
  static constexpr std::uint32_t kCallbackProgram = 0x4000'0000;

  void take_callback(Request request) {
    namespace callback = wire::callback;
    XdrReader reader(request.arguments());
    callback::CompoundCall header;
    callback::Opcode first{};
    callback::Opcode second{};
    callback::Sequence::Arguments slot;
    nfs::Decoder{reader}(header, first, slot, second);
    XdrWriter writer;
    nfs::Encoder{writer}(wire::CompoundReply{.count = 2}, first,
                         callback::Sequence::Results{.slot = slot.slot}, second);
    if (second == callback::Opcode::recall) {
      nfs::Decoder{reader}(recalls.emplace_back());
      nfs::Encoder{writer}(recall_status);
    } else if (second == callback::Opcode::getattr) {
      nfs::Encoder{writer}(callback::Getattr::Results{.attributes = held_attributes});
    } else {
      EXPECT_EQ(second, callback::Opcode::notify_lock);
      notifications.emplace_back(slot.slot.sequenceid, callback::NotifyLock::Arguments());
      nfs::Decoder{reader}(notifications.back().second);
      nfs::Encoder{writer}(Status::ok);
    }
    EXPECT_TRUE(reader.ok());
    request.reply(writer.finish());
  }

  EventLoop& loop_;
  Client client_;
  std::string name_;
};

}  // namespace rpcrdma::server::test_v4
