#pragma once

#include <optional>
#include <string>

#include "admin/ctl/command.hpp"
#include "admin/doctor/sync_client.hpp"

namespace rpcrdma::ctl {

/// What `doctor --card` tests. With neither member, it is every port that has an address.
struct CardChoice {
  std::optional<std::string> local;  ///< A device's name, or an address of this machine.
  std::optional<Url> server;         ///< Its route selects the card.
};

/// Every verb runs in a child process, so the report ends in time whatever a card does.
ExitCode report_on_cards(const CardChoice& choice, const diagnosis::SyncClientOptions& options,
                         bool as_json);

}  // namespace rpcrdma::ctl
