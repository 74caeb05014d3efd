#include "server/fh/index_format.hpp"

#include "server/vfs/bytes.hpp"
#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {
namespace {

bool is_one_step_down(std::string_view name) {
  return checked_name(name) && !is_dot_or_dot_dot(name);
}

}  // namespace

std::string encode(IndexKey key) {
  std::string bytes;
  append_u64(bytes, key.export_id);
  append_u64(bytes, key.inode);
  return bytes;
}

std::string encode(const IndexRecord& record) {
  std::string bytes;
  append_u64(bytes, record.stamp);
  append_u64(bytes, record.born);
  for (const Place& place : record.places) {
    append_u64(bytes, place.directory);
    bytes += static_cast<char>(place.name.size());
    bytes += place.name;
  }
  return bytes;
}

std::optional<IndexRecord> decode_index_record(std::string_view bytes) {
  if (bytes.size() < 16) {
    return std::nullopt;
  }
  IndexRecord record{read_u64(bytes), read_u64(bytes.substr(8))};
  for (bytes.remove_prefix(16); !bytes.empty();) {
    if (bytes.size() < 9 || bytes.size() - 9 < octets(bytes)[8]) {
      return std::nullopt;
    }
    record.places.push_back({read_u64(bytes), std::string(bytes.substr(9, octets(bytes)[8]))});
    if (!is_one_step_down(record.places.back().name)) {
      return std::nullopt;
    }
    bytes.remove_prefix(9 + record.places.back().name.size());
  }
  return record;
}

std::string junction_key(ExportId export_id, BranchId branch) {
  return encode(IndexKey{export_id, branch}) + 'j';
}

std::string encode(const Junction& junction) {
  std::string bytes(1, static_cast<char>(junction.above.has_value()));
  append_u64(bytes, junction.above.value_or(0));
  const FileId& directory = junction.directory;
  bytes += {static_cast<char>(directory.kind), static_cast<char>(directory.type),
            static_cast<char>(directory.bytes.size())};
  return bytes + directory.bytes + junction.name;
}

std::optional<Junction> decode_junction(std::string_view bytes) {
  constexpr std::size_t kFixedSize = 12;
  const unsigned char* const fixed = octets(bytes);
  if (bytes.size() < kFixedSize || bytes.size() - kFixedSize <= fixed[11]) {
    return std::nullopt;
  }
  const std::size_t most = fixed[0] != 0 ? FileId::kMaxSizeInBranch : FileId::kMaxSize;
  if (fixed[11] > most || !is_one_step_down(bytes.substr(kFixedSize + fixed[11]))) {
    return std::nullopt;
  }
  return Junction{fixed[0] != 0 ? std::optional(read_u64(bytes.substr(1))) : std::nullopt,
                  {static_cast<HandleKind>(fixed[9]), fixed[10],
                   std::string(bytes.substr(kFixedSize, fixed[11]))},
                  std::string(bytes.substr(kFixedSize + fixed[11]))};
}

}  // namespace rpcrdma::storage
