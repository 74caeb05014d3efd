#include "client/fuse/device/kernel_request.hpp"

#include <cstring>

namespace rpcrdma::mount {
namespace {

/// What follows a request's header: a fixed structure, and then names that each end in a zero byte.
struct RequestShape {
  std::size_t fixed = 0;
  int names = 0;
};

/// These two structures have grown. We ask for no larger SETXATTR, and any INIT has this much.
constexpr std::size_t kSetxattrSize = 8;
constexpr std::size_t kOldestInitSize = 16;

struct ShapeOfOpcode {
  std::uint32_t opcode = 0;
  RequestShape shape;
};

constexpr auto kShapes = std::to_array<ShapeOfOpcode>({
    {FUSE_LOOKUP, {0, 1}},
    {FUSE_FORGET, {sizeof(fuse_forget_in)}},
    {FUSE_GETATTR, {sizeof(fuse_getattr_in)}},
    {FUSE_SETATTR, {sizeof(fuse_setattr_in)}},
    {FUSE_SYMLINK, {0, 2}},
    {FUSE_MKNOD, {sizeof(fuse_mknod_in), 1}},
    {FUSE_MKDIR, {sizeof(fuse_mkdir_in), 1}},
    {FUSE_UNLINK, {0, 1}},
    {FUSE_RMDIR, {0, 1}},
    {FUSE_RENAME, {sizeof(fuse_rename_in), 2}},
    {FUSE_LINK, {sizeof(fuse_link_in), 1}},
    {FUSE_OPEN, {sizeof(fuse_open_in)}},
    {FUSE_READ, {sizeof(fuse_read_in)}},
    {FUSE_WRITE, {sizeof(fuse_write_in)}},
    {FUSE_RELEASE, {sizeof(fuse_release_in)}},
    {FUSE_FSYNC, {sizeof(fuse_fsync_in)}},
    {FUSE_SETXATTR, {kSetxattrSize, 1}},
    {FUSE_GETXATTR, {sizeof(fuse_getxattr_in), 1}},
    {FUSE_LISTXATTR, {sizeof(fuse_getxattr_in)}},
    {FUSE_REMOVEXATTR, {0, 1}},
    {FUSE_FLUSH, {sizeof(fuse_flush_in)}},
    {FUSE_INIT, {kOldestInitSize}},
    {FUSE_OPENDIR, {sizeof(fuse_open_in)}},
    {FUSE_RELEASEDIR, {sizeof(fuse_release_in)}},
    {FUSE_FSYNCDIR, {sizeof(fuse_fsync_in)}},
    {FUSE_GETLK, {sizeof(fuse_lk_in)}},
    {FUSE_SETLK, {sizeof(fuse_lk_in)}},
    {FUSE_SETLKW, {sizeof(fuse_lk_in)}},
    {FUSE_ACCESS, {sizeof(fuse_access_in)}},
    {FUSE_CREATE, {sizeof(fuse_create_in), 1}},
    {FUSE_INTERRUPT, {sizeof(fuse_interrupt_in)}},
    {FUSE_BATCH_FORGET, {sizeof(fuse_batch_forget_in)}},
    {FUSE_FALLOCATE, {sizeof(fuse_fallocate_in)}},
    {FUSE_READDIRPLUS, {sizeof(fuse_read_in)}},
    {FUSE_RENAME2, {sizeof(fuse_rename2_in), 2}},
    {FUSE_LSEEK, {sizeof(fuse_lseek_in)}},
    {FUSE_COPY_FILE_RANGE, {sizeof(fuse_copy_file_range_in)}},
});

constexpr auto kShapeByOpcode = [] {
  std::array<RequestShape, kOpcodeSyncfs> shapes{};
  for (const ShapeOfOpcode& known : kShapes) {
    shapes.at(known.opcode) = known.shape;
  }
  return shapes;
}();

bool take_name(ByteView& rest, std::string_view& name) {
  const std::string_view text(reinterpret_cast<const char*>(rest.data()), rest.size());
  const std::size_t end = text.find('\0');
  if (end == std::string_view::npos) {
    return false;
  }
  name = text.substr(0, end);
  rest = rest.subspan(end + 1);
  return true;
}

std::uint64_t data_size_of(const KernelRequest& request) {
  switch (request.header.opcode) {
    case FUSE_WRITE:
      return request.arguments<fuse_write_in>().size;
    case FUSE_SETXATTR:
      return request.arguments<fuse_setxattr_in>().size;
    case FUSE_BATCH_FORGET:
      return std::uint64_t{request.arguments<fuse_batch_forget_in>().count} *
             sizeof(fuse_forget_one);
    default:
      return 0;
  }
}

}  // namespace

std::optional<KernelRequest> KernelRequest::parse(ByteView bytes) {
  KernelRequest request;
  if (bytes.size() < sizeof request.header) {
    return std::nullopt;
  }
  std::memcpy(&request.header, bytes.data(), sizeof request.header);
  const std::uint32_t opcode = request.header.opcode;
  const RequestShape shape =
      opcode < kShapeByOpcode.size() ? kShapeByOpcode.at(opcode) : RequestShape();
  ByteView rest = bytes.subspan(sizeof request.header);
  if (request.header.len != bytes.size() || rest.size() < shape.fixed) {
    return std::nullopt;
  }
  request.fixed = opcode == FUSE_INIT ? rest : rest.first(shape.fixed);
  rest = rest.subspan(request.fixed.size());
  if ((shape.names > 0 && !take_name(rest, request.name)) ||
      (shape.names > 1 && !take_name(rest, request.second_name)) ||
      data_size_of(request) > rest.size()) {
    return std::nullopt;
  }
  request.data = rest.first(data_size_of(request));
  return request;
}

bool KernelRequest::takes_reply() const noexcept {
  return header.opcode != FUSE_FORGET && header.opcode != FUSE_BATCH_FORGET &&
         header.opcode != FUSE_INTERRUPT;
}

std::vector<fuse_forget_one> KernelRequest::forgets() const {
  if (header.opcode == FUSE_FORGET) {
    return {{header.nodeid, arguments<fuse_forget_in>().nlookup}};
  }
  std::vector<fuse_forget_one> items(data.size() / sizeof(fuse_forget_one));
  const std::span<std::byte> into = std::as_writable_bytes(std::span(items));
  std::copy_n(data.data(), into.size(), into.data());
  return items;
}

}  // namespace rpcrdma::mount
