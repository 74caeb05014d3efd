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
  append_u64(bytes, key.ino);
  return bytes;
}

std::string encode(const IndexRecord& record) {
  std::string bytes;
  append_u64(bytes, record.stamp);
  append_u64(bytes, record.btime);
  for (const Location& location : record.locations) {
    append_u64(bytes, location.directory);
    bytes += static_cast<char>(location.name.size());
    bytes += location.name;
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
    record.locations.push_back({read_u64(bytes), std::string(bytes.substr(9, octets(bytes)[8]))});
    if (!is_one_step_down(record.locations.back().name)) {
      return std::nullopt;
    }
    bytes.remove_prefix(9 + record.locations.back().name.size());
  }
  return record;
}

std::string submount_point_key(ExportId export_id, SubmountId submount) {
  return encode(IndexKey{export_id, submount}) + 'j';
}

std::string encode(const SubmountPoint& submount_point) {
  std::string bytes(1, static_cast<char>(submount_point.above.has_value()));
  append_u64(bytes, submount_point.above.value_or(0));
  const FileId& directory = submount_point.directory;
  bytes += {static_cast<char>(directory.kind), static_cast<char>(directory.type),
            static_cast<char>(directory.bytes.size())};
  return bytes + directory.bytes + submount_point.name;
}

std::optional<SubmountPoint> decode_submount_point(std::string_view bytes) {
  constexpr std::size_t kFixedSize = 12;
  const unsigned char* const fixed = octets(bytes);
  if (bytes.size() < kFixedSize || bytes.size() - kFixedSize <= fixed[11]) {
    return std::nullopt;
  }
  const std::size_t most = fixed[0] != 0 ? FileId::kMaxSizeInSubmount : FileId::kMaxSize;
  if (fixed[11] > most || !is_one_step_down(bytes.substr(kFixedSize + fixed[11]))) {
    return std::nullopt;
  }
  return SubmountPoint{fixed[0] != 0 ? std::optional(read_u64(bytes.substr(1))) : std::nullopt,
                       {static_cast<HandleKind>(fixed[9]), fixed[10],
                        std::string(bytes.substr(kFixedSize, fixed[11]))},
                       std::string(bytes.substr(kFixedSize + fixed[11]))};
}

}  // namespace rpcrdma::storage
