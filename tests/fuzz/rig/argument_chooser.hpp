#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "fuzz/rig/fuzz.hpp"
#include "nfs/v4/operations.hpp"
#include "server/vfs/files.hpp"

namespace rpcrdma::fuzz {

/// What the server has given out, and no mutation could guess.
struct LiveValues {
  std::vector<storage::Handle> handles;
  std::vector<nfs::v4::Stateid> states{nfs::v4::kAnonymousStateid, nfs::v4::kReadBypassStateid,
                                       nfs::v4::kCurrentStateid, nfs::v4::kInvalidStateid};
  std::vector<nfs::v4::SessionId> sessions{{}};

  // What a choice of 0 gives.
  storage::Handle subject;
  nfs::v4::Stateid state;
  nfs::v4::SessionId session;

  void add_handle(Bytes bytes) {
    storage::Handle handle(bytes.begin(), bytes.end());
    if (std::ranges::find(handles, handle) == handles.end()) {
      handles.push_back(std::move(handle));
    }
  }
};

/// Walks a list of fields as a Decoder does, and takes about one byte of the input for each. So any
/// input gives arguments that decode, and most of them name something that exists.
class ArgumentChooser {
 public:
  ArgumentChooser(Input& input, const LiveValues& live) : input_(input), live_(live) {}

  void operator()(auto&... values) { (choose(values), ...); }

  void text(std::string& value, std::size_t bound) {
    using namespace std::string_view_literals;
    static constexpr std::array kWords{
        "file"sv,      "new"sv,      "directory"sv, "link"sv,
        "up"sv,        "fifo"sv,     "other"sv,     "canary"sv,
        "closed"sv,    "state"sv,    "branch"sv,    ".."sv,
        "."sv,         ""sv,         "0"sv,         "1000"sv,
        "run"sv,       "scratch"sv,  "top"sv,       "rw"sv,
        "ro"sv,        "a\0b"sv,     "\xff\n"sv,    "up/canary"sv,
        "../canary"sv, "squashed"sv, "unlisted"sv,  "/run/scratch/top/canary"sv};
    const std::uint8_t choice = input_.u8();
    if (choice < 0xe0) {
      value = kWords.at(choice % kWords.size());
    } else if (choice < 0xf0) {
      value = text_of(input_.bytes(choice % 16));
    } else {
      const std::size_t most = std::min<std::size_t>(bound, 65536);
      value.assign(std::array<std::size_t, 4>{255, 256, most, most + 1}.at(choice % 4), 'n');
    }
  }

  /// Its bytes depend on where they are, so that a shift shows.
  void bulk(Buffer& value, std::size_t /*bound*/) {
    value = Buffer::allocate(std::min<std::size_t>(number() ^ 5, 70000));
    std::size_t next = value.size();
    std::ranges::generate(value.bytes(), [&] { return static_cast<std::byte>('a' + next++ % 23); });
  }

  void array(auto& items, std::size_t /*bound*/) {
    items.resize((input_.u8() + 1U) % 7);
    for (auto& item : items) {
      choose(item);
    }
  }

  std::uint64_t number() {
    static constexpr auto kEdges = std::to_array<std::uint64_t>(
        {8,        16,          32,         63,         100,        255,   0x400, 0x500, 0600,
         0755,     06777,       1000,       4000,       4096,       4097,  9000,  65536, 1U << 20,
         1U << 31, 0xffff'ffff, 1ULL << 32, ~0ULL >> 1, 1ULL << 63, ~1ULL, ~0ULL});
    const std::uint8_t choice = input_.u8();
    if (choice < 0x70) {
      return choice % 8;
    }
    return choice < 0xf0 ? kEdges.at(choice % kEdges.size()) : input_.u64() >> choice % 16 * 4;
  }

 private:
  void choose(bool& value) { value = input_.flag(); }
  void choose(std::uint32_t& value) { value = static_cast<std::uint32_t>(number()); }
  void choose(std::uint64_t& value) { value = number(); }
  void choose(std::int64_t& value) { value = static_cast<std::int64_t>(number()); }

  template <typename Value>
  Value usual_or_any(const Value& usual, const std::vector<Value>& all) {
    const std::size_t choice = input_.u8();
    return choice % 2 == 0 ? usual : all[choice / 2 % all.size()];
  }

  template <std::size_t Capacity>
  void choose(nfs::SmallOpaque<Capacity>& value) {
    storage::Handle handle = usual_or_any(live_.subject, live_.handles);
    if (const std::uint8_t flaw = input_.u8(); flaw >= 0xf8) {
      handle.resize(input_.u8());
    } else if (flaw >= 0xf0 && !handle.empty()) {
      handle[input_.u8() % handle.size()] ^= std::byte{2};
    }
    value = nfs::SmallOpaque<Capacity>(handle);
  }

  void choose(nfs::v4::Stateid& value) {
    value = usual_or_any(live_.state, live_.states);
    if (const std::uint8_t flaw = input_.u8(); flaw >= 0xe0) {
      (flaw % 2 == 0 ? value.seqid : value.other.low) = flaw / 2 % 4;
    }
  }

  void choose(nfs::v4::SessionId& value) { value = usual_or_any(live_.session, live_.sessions); }

  void choose(nfs::v4::Bitmap& value) {
    using nfs::v4::Attribute;
    const std::uint8_t choice = input_.u8();
    for (std::uint32_t number = 0; number < 96 && choice % 4 == 0; ++number) {
      value.add(static_cast<Attribute>(number));
    }
    value = value.without(
        {Attribute::time_access_set, Attribute::time_modify_set, Attribute::mode_umask});
    for (int left = choice % 4; left > 0; --left) {
      value.add(static_cast<Attribute>(input_.u8() % 128));
    }
  }

  void choose(nfs::v4::Fattr& value) {
    unsigned present = input_.u8();
    const auto maybe = [&](auto&... members) {
      if (std::exchange(present, present / 2) % 2 == 1) {
        (choose(members.emplace()), ...);
      }
    };
    maybe(value.size);
    maybe(value.mode);
    maybe(value.owner);
    maybe(value.owner_group);
    maybe(value.time_access_set);
    maybe(value.time_modify_set);
    maybe(value.mode_umask);
    if (present == 1) {
      (*this)(value.type, value.filehandle, value.rdattr_error, value.xattr_support);
    }
  }

  template <typename Value>
  void choose(std::optional<Value>& value) {
    if (input_.flag()) {
      choose(value.emplace());
    }
  }

  template <typename Value>
  void choose(Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      unsigned number = input_.u8() % 9;
      if constexpr (nfs::ClosedEnum<Value>) {
        while (!known(static_cast<Value>(number))) {
          number = (number + 1) % 9;
        }
      }
      value = static_cast<Value>(number);
    } else {
      Value::fields(value, *this);
    }
  }

  Input& input_;
  const LiveValues& live_;
};

/// A symlink's text is a bulk item, but should be a path.
inline Buffer choose_link_text(ArgumentChooser& chooser) {
  std::string text;
  chooser.text(text, nfs::v3::kMaxPath);
  return Buffer::copy_of(bytes_of(text));
}

/// One seed that tries a kind of step on a file, a directory and a symlink, with several choices.
/// A step is its kind, its manner, its subject and then the choices.
inline Seed seed_of_steps(std::size_t style, std::size_t kind) {
  Seed seed = Seed().u8(style);
  for (const char filling : {'\0', '\2', '\1'}) {
    for (std::size_t subject = 0; subject < 3; ++subject) {
      const std::string choices(filling == 0 ? 4 : 16, filling);
      seed.piece(Seed().u8(kind).u16(0).u8(subject).bytes(bytes_of(choices)).contents());
    }
  }
  return seed;
}

}  // namespace rpcrdma::fuzz
