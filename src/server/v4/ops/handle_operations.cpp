// Setting the current filehandle: PUTFH, PUTROOTFH, LOOKUP, SECINFO and their like (RFC 8881 §18).

#include "nfs/v4/names.hpp"
#include "server/exports/pseudo_fs.hpp"
#include "server/service/dispatch.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/registration.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// The handle and the caller's access are verified by the operation that uses the handle.
wire::StatusOnly op_putfh(Compound& call, const wire::FileHandle& handle) {
  if (!storage::could_be_handle(handle.bytes())) {
    return {Status::badhandle};
  }
  call.current_fh = {.handle = handle};
  return {};
}

wire::Getfh::Results op_getfh(Compound& call, nfs::Void /*none*/) {
  return {.file = call.current_fh.handle};
}

wire::StatusOnly op_savefh(Compound& call, nfs::Void /*none*/) {
  call.saved_fh = call.current_fh;
  return {};
}

wire::StatusOnly op_restorefh(Compound& call, nfs::Void /*none*/) {
  if (call.saved_fh.empty()) {
    return {Status::nofilehandle};
  }
  call.current_fh = call.saved_fh;
  return {};
}

wire::StatusOnly move_to(Compound& call, const storage::ErrnoOr<storage::File>& file) {
  if (!file) {
    return {directory_failure(call, call.current_fh, file.error())};
  }
  call.current_fh = fh_of(*file);
  return {};
}

wire::StatusOnly op_putrootfh(Compound& call, nfs::Void /*none*/) {
  return move_to(call, storage::PseudoFs(call.store, call.caller).root());
}

wire::StatusOnly op_lookup(Compound& call, const wire::NameArguments& arguments) {
  if (const Status status = check_name(arguments.name); status != Status::ok) {
    return {status};
  }
  storage::PseudoFs names(call.store, call.caller);
  return move_to(call, names.lookup(call.current_fh.bytes(), arguments.name));
}

wire::StatusOnly op_lookupp(Compound& call, nfs::Void /*none*/) {
  return move_to(call,
                 storage::PseudoFs(call.store, call.caller).lookup_parent(call.current_fh.bytes()));
}

/// Every export takes AUTH_SYS. SECINFO consumes the current filehandle (RFC 8881 §2.6.3.1.1.8).
wire::Secinfo::Results tell_security(Compound& call, wire::StatusOnly found) {
  if (found.status != Status::ok) {
    return {.status = found.status};
  }
  call.current_fh = {};
  return {.flavors = {{.flavor = wire::Flavor::sys}}};
}

wire::Secinfo::Results op_secinfo(Compound& call, const wire::NameArguments& arguments) {
  return tell_security(call, op_lookup(call, arguments));
}

wire::Secinfo::Results op_secinfo_no_name(Compound& call,
                                          const wire::SecinfoNoName::Arguments& arguments) {
  return tell_security(call, arguments.of_parent ? op_lookupp(call, {}) : wire::StatusOnly{});
}

storage::QueueSelection select_root_queue(const Compound& call, nfs::Void /*none*/) {
  return storage::PseudoFs(call.store, call.caller).select_root_queue();
}

storage::QueueSelection select_lookup_queue(const Compound& call,
                                            const wire::NameArguments& arguments) {
  return storage::PseudoFs(call.store, call.caller)
      .select_lookup_queue(call.current_fh.bytes(), arguments.name);
}

}  // namespace

void add_handle_operations(Operations& operations) {
  operations.add_nowait<wire::Putfh>(Needs::nothing, op_putfh);
  operations.add_nowait<wire::Getfh>(Needs::current, op_getfh);
  operations.add_nowait<wire::Savefh>(Needs::current, op_savefh);
  operations.add_nowait<wire::Restorefh>(Needs::nothing, op_restorefh);
  operations.add<wire::Putrootfh>(Needs::nothing, Effect::read_only, op_putrootfh);
  operations.add<wire::Putpubfh>(Needs::nothing, Effect::read_only, op_putrootfh);
  operations.add<wire::Lookup>(Needs::current, Effect::read_only, op_lookup);
  operations.add<wire::Lookupp>(Needs::current, Effect::read_only, op_lookupp);
  operations.add<wire::Secinfo>(Needs::current, Effect::read_only, op_secinfo);
  operations.add<wire::SecinfoNoName>(Needs::current, Effect::read_only, op_secinfo_no_name);
  operations.select_queue_by<wire::Putrootfh>(select_root_queue);
  operations.select_queue_by<wire::Putpubfh>(select_root_queue);
  operations.select_queue_by<wire::Lookup>(select_lookup_queue);
  operations.select_queue_by<wire::Secinfo>(select_lookup_queue);
}

}  // namespace rpcrdma::server::v4
