#pragma once

// What a lying server says of its files, in either NFS version.
//
// It stores nothing. A file's handle is its name, and every name exists in every directory, but for
// "missing". One that begins with `d` is a directory, with `l` a link, and otherwise a regular
// file.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nfs/v3/types.hpp"
#include "nfs/v4/opens.hpp"
#include "rpcrdma/message.hpp"

namespace rpcrdma::liar {

inline constexpr std::string_view kRootHandle = "directory at the top";

/// The defaults are those of an honest server.
struct Claims {
  enum class Ending : std::uint8_t {
    proper,
    never,   ///< The names come round again, under new cookies.
    circle,  ///< They come round under the same cookies.
    stall,   ///< Pages are empty, and none is the last.
  };

  std::vector<std::string> names{"f", "g", "d", "l", "h"};  ///< Of entries, and of xattrs.
  Ending ending = Ending::proper;
  std::string link_target = "f";
  std::optional<std::string> handle;  ///< Of whatever is looked up, listed or made.
  std::optional<nfs::v3::FileType> type;
  std::uint64_t size = 6000;
  std::int64_t seconds = 1000;
  std::uint32_t transfer_size = 8192;
  std::optional<std::uint32_t> read_size;   ///< Of the data, whatever was asked.
  std::optional<std::uint32_t> write_size;  ///< Of what it says that it took.
  bool verifier_changes = false;            ///< With each reply.
  bool never_stable = false;

  // Version 4 only.
  std::string scope = "liar";
  std::uint32_t lease_seconds = 90;
  std::uint32_t slots = 4;
  std::uint32_t session_flags = 0;
  enum class Delegates : std::uint8_t { never, when_asked, always };
  Delegates delegates = Delegates::never;

  bool operator==(const Claims&) const = default;
};

struct ServerModel {
  struct Entry {
    std::string name;
    std::uint64_t cookie = 0;
  };

  struct Page {
    std::vector<Entry> entries;
    bool last = false;
  };

  std::string handle_of(const std::string& name) const { return claims.handle.value_or(name); }
  nfs::v3::FileType type_of(std::string_view handle) const;
  static std::uint64_t id_of(std::string_view handle);
  Page page_after(std::uint64_t cookie) const;

  /// One byte value throughout, which differs from one read to the next.
  Buffer read(std::uint64_t offset, std::uint32_t size);
  bool ends_at(std::uint64_t offset) const { return offset >= claims.size; }

  nfs::v3::StableHow stability_for(nfs::v3::StableHow asked) const;
  nfs::v3::Verifier verifier() { return claims.verifier_changes ? ++verifiers : boots; }

  /// Forgets its client, and the data that was not committed.
  void restart();

  Claims claims;
  std::uint32_t changes = 1;
  std::uint32_t reads = 0;
  std::uint64_t boots = 1;
  std::uint64_t verifiers = 1000;
  std::uint64_t stateid_epoch = 1;  ///< Stateids from any other epoch are refused.
  std::uint64_t last_id = 0;
  std::uint64_t session = 0;  ///< Zero if there is none.
  bool knows_client = false;
  std::map<std::string, nfs::v4::Stateid>
      delegations;  ///< The latest of each file, until returned.
  std::map<nfs::v4::OpenClaimType, int> opens;
  nfs::v4::Fattr last_set;
};

/// Sees the results of each procedure or operation, by its number, and may change them.
using Editor = std::function<void(std::uint32_t topic, Message& results)>;

/// The topics of MOUNT, NFSACL and the ACL hints lie above those of both NFS versions.
enum SideTopic : std::uint32_t {
  kMountTopic = 76,
  kGetaclTopic,
  kSetaclTopic,
  kHintsTopic,
  kIdMappingTopic,
  kTopics
};

/// None for a procedure that it lacks.
std::optional<Message> answer_v3(ServerModel& model, std::uint32_t program, std::uint32_t procedure,
                                 const Message& arguments, const Editor& edit);
Message answer_v4(ServerModel& model, const Message& arguments, const Editor& edit);

template <std::size_t Capacity>
std::string text_of(const nfs::SmallOpaque<Capacity>& handle) {
  return {reinterpret_cast<const char*>(handle.bytes().data()), handle.bytes().size()};
}

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

}  // namespace rpcrdma::liar
