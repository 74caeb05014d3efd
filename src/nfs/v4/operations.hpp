#pragma once

// NFS versions 4.1 and 4.2. Include this header for all of the protocol, or one family for less.
//
// This directory holds their wire types, which are plain values for any thread and use only nfs/xdr
// and nfs/v3. A member has the name that the RFC gives it, without a prefix such as `sa_` or `ca_`.

#include "nfs/v4/callbacks.hpp"
#include "nfs/v4/contents.hpp"
#include "nfs/v4/names.hpp"
#include "nfs/v4/opens.hpp"
#include "nfs/v4/properties.hpp"
#include "nfs/v4/sessions.hpp"
