#pragma once

#include "client/journal/journal.hpp"

namespace rpcrdma::client {

/// What has been done for one of the kernel's requests that must not take effect twice. A successor
/// starts each unanswered request again, and goes by its receipt.
class Receipt {
 public:
  /// Of the calls that were made with this receipt in their Caller.
  enum class Outcome : std::uint8_t {
    none,      ///< None has changed anything.
    done,      ///< One has succeeded.
    in_doubt,  ///< One may have, and the server no longer knows.
  };

  Receipt(Journal& journal, std::uint64_t request, bool is_inherited = false) noexcept
      : journal_(journal), request_(request), is_inherited_(is_inherited) {}
  Receipt(Journal& journal, Record inherited);

  std::uint64_t request() const noexcept { return request_; }
  bool is_inherited() const noexcept { return is_inherited_; }

  Outcome outcome() const noexcept { return outcome_; }
  void note(Outcome outcome);

  /// What the first run decided, and any other must decide alike, such as an append's offset.
  std::optional<std::uint64_t> choice() const noexcept { return choice_; }
  void choose(std::uint64_t value);

 private:
  void save() { journal_.save(saved_, RecordKind::receipt, request_, outcome_, choice_); }

  Journal& journal_;
  std::uint64_t request_ = 0;
  bool is_inherited_ = true;
  Outcome outcome_ = Outcome::none;
  std::optional<std::uint64_t> choice_;
  Record saved_;
};

/// Does nothing if the caller has no receipt.
void note_outcome(const Caller& caller, Receipt::Outcome outcome);

}  // namespace rpcrdma::client
