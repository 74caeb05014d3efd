#include "server/v3/nlm_refusal.hpp"

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::server {
namespace {

enum class LockStatus : std::uint32_t { granted = 0, no_locks = 2 };

/// Each call begins with a cookie, and its answer is that cookie and a status.
Procedure answering(LockStatus status) {
  return {[status](Request request) {
    constexpr std::size_t kMaxCookieSize = 1024;
    XdrReader reader(request.arguments());
    XdrWriter writer;
    writer.put_opaque(reader.get_opaque(kMaxCookieSize));
    writer.put_u32(static_cast<std::uint32_t>(status));
    if (reader.ok()) {
      request.reply(writer.finish());
    } else {
      request.refuse(Refusal::bad_arguments);
    }
  }};
}

}  // namespace

Program make_lock_refuser() {
  enum : std::uint8_t { kTest = 1, kLock = 2, kCancel = 3, kUnlock = 4 };
  Program program{.number = kLockProgram, .version = kLockVersion};
  program.procedures[kTest] = answering(LockStatus::no_locks);
  program.procedures[kLock] = answering(LockStatus::no_locks);
  program.procedures[kCancel] = answering(LockStatus::granted);
  program.procedures[kUnlock] = answering(LockStatus::granted);
  return program;
}

}  // namespace rpcrdma::server
