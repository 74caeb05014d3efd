#pragma once

namespace rpcrdma::storage {

/// Keeps an open file's handle valid after its last link is removed, for an NfsCaller that
/// `has_it_open`. FileCache::hold() makes one. Destroying it may block.
class HeldFile;

}  // namespace rpcrdma::storage
