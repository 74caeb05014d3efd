#pragma once

#include "server/v4/compound.hpp"

// One family of operations each.
namespace rpcrdma::server::v4 {

void add_session_operations(Operations& operations);
void add_open_operations(Operations& operations);
void add_lock_operations(Operations& operations);
void add_handle_operations(Operations& operations);
void add_attribute_operations(Operations& operations);
void add_name_operations(Operations& operations);
void add_listing_operations(Operations& operations);
void add_content_operations(Operations& operations);
void add_extent_operations(Operations& operations);
void add_xattr_operations(Operations& operations);

}  // namespace rpcrdma::server::v4
