#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "nfs/v4/types.hpp"

/// File attributes (RFC 8881 §5, RFC 7862 §12, RFC 8275, RFC 8276 §8.2).
namespace rpcrdma::nfs::v4 {

/// Those that either end uses. Each names a member of Attributes.
enum class Attribute : std::uint32_t {
  supported = 0,
  type = 1,
  handle_expiry = 2,
  change = 3,
  size = 4,
  link_support = 5,
  symlink_support = 6,
  named_attributes = 7,
  fsid = 8,
  unique_handles = 9,
  lease_seconds = 10,
  listing_error = 11,
  acl_support = 13,
  can_set_time = 15,
  case_insensitive = 16,
  case_preserving = 17,
  chown_restricted = 18,
  handle = 19,
  file_id = 20,
  files_available = 21,
  files_free = 22,
  files_total = 23,
  homogeneous = 26,
  max_file_size = 27,
  max_links = 28,
  max_name = 29,
  max_read = 30,
  max_write = 31,
  mode = 33,
  no_truncation = 34,
  links = 35,
  owner = 36,
  group = 37,
  device = 41,
  space_available = 42,
  space_free = 43,
  space_total = 44,
  space_used = 45,
  accessed = 47,
  set_accessed = 48,
  time_granularity = 51,
  changed = 52,
  modified = 53,
  set_modified = 54,
  mounted_on_file_id = 55,
  supported_in_exclusive_create = 75,
  clone_block_size = 77,
  change_kind = 79,
  mode_umask = 81,
  xattr_support = 82,
};

/// A set of attributes.
class Bitmap {
 public:
  constexpr Bitmap() = default;
  constexpr Bitmap(std::initializer_list<Attribute> attributes) {
    for (const Attribute attribute : attributes) {
      add(attribute);
    }
  }

  constexpr void add(Attribute attribute) noexcept { words_[word_of(attribute)] |= bit(attribute); }
  constexpr bool has(Attribute attribute) const noexcept {
    return (words_[word_of(attribute)] & bit(attribute)) != 0;
  }
  constexpr bool empty() const noexcept { return *this == Bitmap(); }

  constexpr Bitmap operator|(const Bitmap& other) const noexcept {
    return combine(other, [](Word ours, Word theirs) { return ours | theirs; });
  }
  constexpr Bitmap operator&(const Bitmap& other) const noexcept {
    return combine(other, [](Word ours, Word theirs) { return ours & theirs; });
  }
  constexpr Bitmap without(const Bitmap& other) const noexcept {
    return combine(other, [](Word ours, Word theirs) { return ours & ~theirs; });
  }
  constexpr bool operator==(const Bitmap&) const = default;

  static void fields(const Bitmap& self, Encoder& wire);
  static void fields(const Bitmap& self, Sizer& wire);
  static void fields(Bitmap& self, Decoder& wire);

 private:
  using Word = std::uint32_t;

  static constexpr std::size_t word_of(Attribute attribute) noexcept {
    return static_cast<Word>(attribute) / 32;
  }
  static constexpr Word bit(Attribute attribute) noexcept {
    return Word{1} << static_cast<Word>(attribute) % 32;
  }

  constexpr Bitmap combine(const Bitmap& other, Word (*operation)(Word, Word)) const noexcept {
    Bitmap result;
    for (std::size_t index = 0; index < words_.size(); ++index) {
      result.words_[index] = operation(words_[index], other.words_[index]);
    }
    return result;
  }

  void put(auto& wire) const;

  /// No attribute that we know is in the last word, so the bits of any later ones gather there.
  std::array<Word, 4> words_{};
};

struct FileSystemId {
  std::uint64_t major_number = 0;
  std::uint64_t minor_number = 0;

  bool operator==(const FileSystemId&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.major_number, self.minor_number); }
};

/// A user or a group: a decimal number, or `name@domain`.
using Principal = Text<kMaxOpaque>;

struct NewTime {
  std::optional<Time> time;  ///< None means the server's.

  static void fields(auto& self, auto& wire) { wire(self.time); }
};

struct ModeAndUmask {
  std::uint32_t mode = 0;
  std::uint32_t umask = 0;

  static void fields(auto& self, auto& wire) { wire(self.mode, self.umask); }
};

/// How the `change` attribute moves (RFC 7862 §12.2.3). Only `undefined` may go down.
enum class ChangeKind : std::uint32_t { growing, counter, counter_without_pnfs, ctime, undefined };

/// Some of a file's attributes. Those that are present travel.
struct Attributes {
  std::optional<Bitmap> supported;
  std::optional<FileType> type;
  std::optional<std::uint32_t> handle_expiry;
  std::optional<std::uint64_t> change;
  std::optional<std::uint64_t> size;
  std::optional<bool> link_support;
  std::optional<bool> symlink_support;
  std::optional<bool> named_attributes;
  std::optional<FileSystemId> fsid;
  std::optional<bool> unique_handles;
  std::optional<std::uint32_t> lease_seconds;
  std::optional<Status> listing_error;
  std::optional<std::uint32_t> acl_support;
  std::optional<bool> can_set_time;
  std::optional<bool> case_insensitive;
  std::optional<bool> case_preserving;
  std::optional<bool> chown_restricted;
  std::optional<FileHandle> handle;
  std::optional<std::uint64_t> file_id;
  std::optional<std::uint64_t> files_available;
  std::optional<std::uint64_t> files_free;
  std::optional<std::uint64_t> files_total;
  std::optional<bool> homogeneous;
  std::optional<std::uint64_t> max_file_size;
  std::optional<std::uint32_t> max_links;
  std::optional<std::uint32_t> max_name;
  std::optional<std::uint64_t> max_read;
  std::optional<std::uint64_t> max_write;
  std::optional<std::uint32_t> mode;
  std::optional<bool> no_truncation;
  std::optional<std::uint32_t> links;
  std::optional<Principal> owner;
  std::optional<Principal> group;
  std::optional<Device> device;
  std::optional<std::uint64_t> space_available;
  std::optional<std::uint64_t> space_free;
  std::optional<std::uint64_t> space_total;
  std::optional<std::uint64_t> space_used;
  std::optional<Time> accessed;
  std::optional<NewTime> set_accessed;
  std::optional<Time> time_granularity;
  std::optional<Time> changed;
  std::optional<Time> modified;
  std::optional<NewTime> set_modified;
  std::optional<std::uint64_t> mounted_on_file_id;
  std::optional<Bitmap> supported_in_exclusive_create;
  std::optional<std::uint32_t> clone_block_size;
  std::optional<ChangeKind> change_kind;
  std::optional<ModeAndUmask> mode_umask;
  std::optional<bool> xattr_support;

  /// Those that the peer sent and we do not know. Values carry no lengths, so if there are any,
  /// nothing else was decoded.
  Bitmap unknown;

  Bitmap present() const;
  void keep_only(const Bitmap& wanted);

  static void fields(const Attributes& self, Encoder& wire);
  static void fields(const Attributes& self, Sizer& wire);
  static void fields(Attributes& self, Decoder& wire);
};

}  // namespace rpcrdma::nfs::v4
