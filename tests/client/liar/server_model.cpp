#include "liar/server_model.hpp"

#include <algorithm>

namespace rpcrdma::liar {

nfs::v3::FileType ServerModel::type_of(std::string_view handle) const {
  using enum nfs::v3::FileType;
  return claims.type.value_or(handle.starts_with('d')   ? directory
                              : handle.starts_with('l') ? symlink
                                                        : regular);
}

std::uint64_t ServerModel::id_of(std::string_view handle) {
  return std::hash<std::string_view>()(handle);
}

ServerModel::Page ServerModel::page_after(std::uint64_t cookie) const {
  using enum Claims::Ending;
  constexpr std::uint64_t kFirstCookie = 10;
  constexpr std::size_t kPageLength = 2;
  const std::size_t count = claims.names.size();
  Page page;
  std::uint64_t index = cookie < kFirstCookie ? 0 : cookie - kFirstCookie + 1;
  for (; page.entries.size() < kPageLength; ++index) {
    if (index >= count && (claims.ending == proper || claims.ending == stall)) {
      page.last = claims.ending == proper;
      break;
    }
    page.entries.push_back({claims.names[index % count],
                            kFirstCookie + (claims.ending == circle ? index % count : index)});
  }
  return page;
}

Buffer ServerModel::read(std::uint64_t offset, std::uint32_t size) {
  const std::uint64_t left = claims.size - std::min(offset, claims.size);
  Buffer data = Buffer::allocate(claims.read_size.value_or(std::min<std::uint64_t>(size, left)));
  std::ranges::fill(data.bytes(), static_cast<std::byte>(0x80 + ++reads % 0x30));
  return data;
}

nfs::v3::StableHow ServerModel::stability_for(nfs::v3::StableHow asked) const {
  return claims.never_stable ? nfs::v3::StableHow::unstable : asked;
}

void ServerModel::restart() {
  ++boots;
  ++stateid_epoch;
  session = 0;
  knows_client = false;
  delegations.clear();
}

}  // namespace rpcrdma::liar
