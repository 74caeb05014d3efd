#include "client/journal/receipt.hpp"

namespace rpcrdma::client {

Receipt::Receipt(Journal& journal, Record inherited)
    : journal_(journal), saved_(std::move(inherited)) {
  saved_.read(request_, outcome_, choice_);
}

void Receipt::note(Outcome outcome) {
  if (outcome_ != Outcome::done && outcome != Outcome::none) {
    outcome_ = outcome;
    save();
  }
}

void Receipt::choose(std::uint64_t value) {
  choice_ = value;
  save();
}

void note_outcome(const Caller& caller, Receipt::Outcome outcome) {
  if (caller.receipt) {
    caller.receipt->note(outcome);
  }
}

}  // namespace rpcrdma::client
