#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "nfs/v4/types.hpp"

/// File attributes (RFC 8881 §5, RFC 7862 §12, RFC 8275, RFC 8276 §8.2).
namespace rpcrdma::nfs::v4 {

/// The FATTR4_ numbers of the attributes that either end uses. Each names a member of Fattr.
enum class Attribute : std::uint32_t {
  supported_attrs = 0,
  type = 1,
  fh_expire_type = 2,
  change = 3,
  size = 4,
  link_support = 5,
  symlink_support = 6,
  named_attr = 7,
  fsid = 8,
  unique_handles = 9,
  lease_time = 10,
  rdattr_error = 11,
  aclsupport = 13,
  cansettime = 15,
  case_insensitive = 16,
  case_preserving = 17,
  chown_restricted = 18,
  filehandle = 19,
  fileid = 20,
  files_avail = 21,
  files_free = 22,
  files_total = 23,
  homogeneous = 26,
  maxfilesize = 27,
  maxlink = 28,
  maxname = 29,
  maxread = 30,
  maxwrite = 31,
  mode = 33,
  no_trunc = 34,
  numlinks = 35,
  owner = 36,
  owner_group = 37,
  rawdev = 41,
  space_avail = 42,
  space_free = 43,
  space_total = 44,
  space_used = 45,
  time_access = 47,
  time_access_set = 48,
  time_delta = 51,
  time_metadata = 52,
  time_modify = 53,
  time_modify_set = 54,
  mounted_on_fileid = 55,
  suppattr_exclcreat = 75,
  clone_blksize = 77,
  change_attr_type = 79,
  mode_umask = 81,
  xattr_support = 82,
};

/// `bitmap4`: a set of attributes.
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

/// `fsid4`.
struct Fsid {
  std::uint64_t major_number = 0;
  std::uint64_t minor_number = 0;

  bool operator==(const Fsid&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.major_number, self.minor_number); }
};

/// A user or a group: a decimal number, or `name@domain`.
using Principal = Text<kMaxOpaque>;

/// `settime4`.
struct SetTime {
  std::optional<Time> time;  ///< None means the server's.

  static void fields(auto& self, auto& wire) { wire(self.time); }
};

/// `mode_umask4` (RFC 8275).
struct ModeUmask {
  std::uint32_t mode = 0;
  std::uint32_t umask = 0;

  static void fields(auto& self, auto& wire) { wire(self.mode, self.umask); }
};

/// `change_attr_type4`: how the `change` attribute moves (RFC 7862 §12.2.3). Only with `undefined`
/// may it go down.
enum class ChangeAttrType : std::uint32_t {
  monotonic_incr,
  version_counter,
  version_counter_nopnfs,
  time_metadata,
  undefined
};

/// `fattr4`: some of a file's attributes. Only the members that have a value are encoded.
struct Fattr {
  std::optional<Bitmap> supported_attrs;
  std::optional<FileType> type;
  std::optional<std::uint32_t> fh_expire_type;
  std::optional<std::uint64_t> change;
  std::optional<std::uint64_t> size;
  std::optional<bool> link_support;
  std::optional<bool> symlink_support;
  std::optional<bool> named_attr;
  std::optional<Fsid> fsid;
  std::optional<bool> unique_handles;
  std::optional<std::uint32_t> lease_time;
  std::optional<Status> rdattr_error;
  std::optional<std::uint32_t> aclsupport;
  std::optional<bool> cansettime;
  std::optional<bool> case_insensitive;
  std::optional<bool> case_preserving;
  std::optional<bool> chown_restricted;
  std::optional<FileHandle> filehandle;
  std::optional<std::uint64_t> fileid;
  std::optional<std::uint64_t> files_avail;
  std::optional<std::uint64_t> files_free;
  std::optional<std::uint64_t> files_total;
  std::optional<bool> homogeneous;
  std::optional<std::uint64_t> maxfilesize;
  std::optional<std::uint32_t> maxlink;
  std::optional<std::uint32_t> maxname;
  std::optional<std::uint64_t> maxread;
  std::optional<std::uint64_t> maxwrite;
  std::optional<std::uint32_t> mode;
  std::optional<bool> no_trunc;
  std::optional<std::uint32_t> numlinks;
  std::optional<Principal> owner;
  std::optional<Principal> owner_group;
  std::optional<SpecData> rawdev;
  std::optional<std::uint64_t> space_avail;
  std::optional<std::uint64_t> space_free;
  std::optional<std::uint64_t> space_total;
  std::optional<std::uint64_t> space_used;
  std::optional<Time> time_access;
  std::optional<SetTime> time_access_set;
  std::optional<Time> time_delta;
  std::optional<Time> time_metadata;
  std::optional<Time> time_modify;
  std::optional<SetTime> time_modify_set;
  std::optional<std::uint64_t> mounted_on_fileid;
  std::optional<Bitmap> suppattr_exclcreat;
  std::optional<std::uint32_t> clone_blksize;
  std::optional<ChangeAttrType> change_attr_type;
  std::optional<ModeUmask> mode_umask;
  std::optional<bool> xattr_support;

  /// Attributes that the peer sent and we do not know. Values carry no lengths, so if there are
  /// any, nothing else was decoded.
  Bitmap unknown;

  Bitmap present() const;
  void keep_only(const Bitmap& wanted);

  static void fields(const Fattr& self, Encoder& wire);
  static void fields(const Fattr& self, Sizer& wire);
  static void fields(Fattr& self, Decoder& wire);
};

}  // namespace rpcrdma::nfs::v4
