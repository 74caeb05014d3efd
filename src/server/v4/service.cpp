#include "server/v4/service.hpp"

#include "server/v4/ops/registration.hpp"

namespace rpcrdma::server::v4 {

Service::Service(Backend& files, std::chrono::seconds lease, const std::shared_ptr<Logger>& logger,
                 std::shared_ptr<DescriptorStore> descriptors)
    : backend(files),
      lease_time(lease),
      journal(files.store->state_directory(), logger),
      state_manager(files.store->state_directory(), lease, files.workers, files.refusals, logger,
                    std::move(descriptors)) {
  state_manager.delegate_through(files.store->leases());
  for (const auto add_group :
       {add_session_operations, add_open_operations, add_lock_operations, add_handle_operations,
        add_attribute_operations, add_name_operations, add_listing_operations,
        add_content_operations, add_extent_operations, add_xattr_operations,
        add_delegation_operations}) {
    add_group(operations);
  }
}

void Service::serve_on(Server& server) {
  Program program{.number = wire::kProgram, .version = wire::kVersion};
  program.procedures[wire::kCompoundProcedure].handler = [this](Request request) {
    run_compound(*this, std::move(request));
  };
  server.serve(std::move(program));
  server.watch([this](const ConnectionEvent& event) {
    if (event.kind == ConnectionEvent::Kind::closed) {
      state_manager.change(
          [&](state::Tables& tables) { state::forget_connection(tables, event.connection.id); });
    }
  });
  state_manager.call_back_through(&server);
  state_manager.start_lease_timer();
  state_manager.stored_locks().begin_sweeping();
}

}  // namespace rpcrdma::server::v4
