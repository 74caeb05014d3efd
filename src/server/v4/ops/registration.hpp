#pragma once

// This directory owns the handlers of the NFSv4 operations. Those registered with Operations::add
// run on a worker, and the nowait ones on any thread, the event loop included. They may call the
// file layer, and reach the state tables only through the StateManager.

#include "server/v4/compound.hpp"

// Each of these registers one group of operations.
namespace rpcrdma::server::v4 {

void add_session_operations(Operations& operations);
void add_open_operations(Operations& operations);
void add_lock_operations(Operations& operations);
void add_delegation_operations(Operations& operations);
void add_handle_operations(Operations& operations);
void add_attribute_operations(Operations& operations);
void add_name_operations(Operations& operations);
void add_listing_operations(Operations& operations);
void add_content_operations(Operations& operations);
void add_extent_operations(Operations& operations);
void add_xattr_operations(Operations& operations);

}  // namespace rpcrdma::server::v4
