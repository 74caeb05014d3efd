// Choosing the current file: by handle, from the root, and by name (RFC 8881 §18).

#include "nfs/v4/names.hpp"
#include "server/exports/pseudo_fs.hpp"
#include "server/service/dispatch.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/families.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// The operation that uses the handle judges it, and the caller.
wire::StatusOnly put_handle(Compound& call, const wire::FileHandle& handle) {
  if (!storage::could_be_handle(handle.bytes())) {
    return {Status::badhandle};
  }
  call.current = {.handle = handle};
  return {};
}

wire::Getfh::Results get_handle(Compound& call, nfs::Void /*none*/) {
  return {.file = call.current.handle};
}

wire::StatusOnly save_handle(Compound& call, nfs::Void /*none*/) {
  call.saved = call.current;
  return {};
}

wire::StatusOnly restore_handle(Compound& call, nfs::Void /*none*/) {
  if (call.saved.empty()) {
    return {Status::nofilehandle};
  }
  call.current = call.saved;
  return {};
}

wire::StatusOnly move_to(Compound& call, const storage::Outcome<storage::File>& file) {
  if (!file) {
    return {directory_failure(call, call.current, file.error())};
  }
  call.current = place_of(*file);
  return {};
}

wire::StatusOnly go_to_root(Compound& call, nfs::Void /*none*/) {
  return move_to(call, storage::NameSpace(call.store, call.caller).root());
}

wire::StatusOnly go_down(Compound& call, const wire::NameArguments& arguments) {
  if (const Status status = check_name(arguments.name); status != Status::ok) {
    return {status};
  }
  storage::NameSpace names(call.store, call.caller);
  return move_to(call, names.step_down(call.current.bytes(), arguments.name));
}

wire::StatusOnly go_up(Compound& call, nfs::Void /*none*/) {
  return move_to(call, storage::NameSpace(call.store, call.caller).step_up(call.current.bytes()));
}

/// Every export takes AUTH_SYS. Saying so uses up the current file (RFC 8881 §2.6.3.1.1.8).
wire::Secinfo::Results tell_security(Compound& call, wire::StatusOnly found) {
  if (found.status != Status::ok) {
    return {.status = found.status};
  }
  call.current = {};
  return {.flavors = {{.flavor = wire::Flavor::sys}}};
}

wire::Secinfo::Results security_of_name(Compound& call, const wire::NameArguments& arguments) {
  return tell_security(call, go_down(call, arguments));
}

wire::Secinfo::Results security_here(Compound& call,
                                     const wire::SecinfoNoName::Arguments& arguments) {
  return tell_security(call, arguments.of_parent ? go_up(call, {}) : wire::StatusOnly{});
}

storage::Route route_to_root(const Compound& call, nfs::Void /*none*/) {
  return storage::NameSpace(call.store, call.caller).route_to_root();
}

storage::Route route_down(const Compound& call, const wire::NameArguments& arguments) {
  return storage::NameSpace(call.store, call.caller)
      .route_down(call.current.bytes(), arguments.name);
}

}  // namespace

void add_handle_operations(Operations& operations) {
  operations.add_instant<wire::Putfh>(Needs::nothing, put_handle);
  operations.add_instant<wire::Getfh>(Needs::current, get_handle);
  operations.add_instant<wire::Savefh>(Needs::current, save_handle);
  operations.add_instant<wire::Restorefh>(Needs::nothing, restore_handle);
  operations.add<wire::Putrootfh>(Needs::nothing, Effect::looks, go_to_root);
  operations.add<wire::Putpubfh>(Needs::nothing, Effect::looks, go_to_root);
  operations.add<wire::Lookup>(Needs::current, Effect::looks, go_down);
  operations.add<wire::Lookupp>(Needs::current, Effect::looks, go_up);
  operations.add<wire::Secinfo>(Needs::current, Effect::looks, security_of_name);
  operations.add<wire::SecinfoNoName>(Needs::current, Effect::looks, security_here);
  operations.route_by<wire::Putrootfh>(route_to_root);
  operations.route_by<wire::Putpubfh>(route_to_root);
  operations.route_by<wire::Lookup>(route_down);
  operations.route_by<wire::Secinfo>(route_down);
}

}  // namespace rpcrdma::server::v4
