#pragma once

// NFS versions 4.1 and 4.2. Include this header for all of the protocol, or one family for less.

#include "nfs/v4/callbacks.hpp"
#include "nfs/v4/contents.hpp"
#include "nfs/v4/names.hpp"
#include "nfs/v4/opens.hpp"
#include "nfs/v4/properties.hpp"
#include "nfs/v4/sessions.hpp"
