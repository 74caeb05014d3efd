// The do-nothing mount: every name is one file, whose reads come from memory and whose writes are
// dropped. It shows the most that fio can reach through FUSE with no network and no server.

#include <fuse_lowlevel.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <vector>

#include "load.hpp"

namespace rpcrdma::comparison {
namespace {

constexpr fuse_ino_t kHollowFile = FUSE_ROOT_ID + 1;
constexpr double kValidSeconds = 3600;

struct stat status_of(fuse_req_t request, fuse_ino_t id) {
  struct stat status{};
  status.st_ino = id;
  status.st_nlink = 1;
  status.st_mode = id == FUSE_ROOT_ID ? S_IFDIR | 0755 : S_IFREG | 0644;
  status.st_size = *static_cast<const off_t*>(fuse_req_userdata(request));
  return status;
}

fuse_lowlevel_ops hollow_operations() {
  fuse_lowlevel_ops operations{};
  operations.init = [](void*, fuse_conn_info* connection) { connection->max_background = 128; };
  operations.lookup = [](fuse_req_t request, fuse_ino_t, const char*) {
    const fuse_entry_param entry{.ino = kHollowFile,
                                 .attr = status_of(request, kHollowFile),
                                 .attr_timeout = kValidSeconds,
                                 .entry_timeout = kValidSeconds};
    fuse_reply_entry(request, &entry);
  };
  operations.getattr = [](fuse_req_t request, fuse_ino_t id, fuse_file_info*) {
    const struct stat status = status_of(request, id);
    fuse_reply_attr(request, &status, kValidSeconds);
  };
  operations.read = [](fuse_req_t request, fuse_ino_t, std::size_t size, off_t, fuse_file_info*) {
    static const std::vector<char> kContents(kMebibyte, 'r');
    fuse_reply_buf(request, kContents.data(), std::min(size, kContents.size()));
  };
  operations.write = [](fuse_req_t request, fuse_ino_t, const char*, std::size_t size, off_t,
                        fuse_file_info*) { fuse_reply_write(request, size); };
  return operations;
}

}  // namespace

void serve_hollow_mount(Arguments arguments) {
  off_t file_size = std::stoll(arguments[1]);
  std::string program = "compare_load";
  std::array words{program.data()};
  fuse_args options{static_cast<int>(words.size()), words.data(), 0};
  const fuse_lowlevel_ops operations = hollow_operations();
  fuse_session* session = fuse_session_new(&options, &operations, sizeof operations, &file_size);
  if (session == nullptr || fuse_session_mount(session, arguments[0].c_str()) != 0) {
    die("cannot mount on " + arguments[0]);
  }
  say_ready();
  fuse_session_loop(session);
}

}  // namespace rpcrdma::comparison
