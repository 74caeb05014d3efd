// What becomes of delegations as time passes, on the bare tables.

#include <gtest/gtest.h>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

using namespace std::chrono_literals;

class Recalls : public testing::Test {
 protected:
  Recalls() {
    Session& session = add_session(
        tables_, {1, 1}, {.client = client_.id, .back = {.has_flavor = true}}, {.maxrequests = 1});
    session.connections[1] = true;
  }

  StateNumber hold(bool writes = false) {
    const StateNumber number = ++tables_.last_state;
    add_delegation(tables_, client_, number, {.file = std::to_string(number), .writes = writes},
                   {});
    return number;
  }

  /// A client that keeps its lease, and gives this answer to each callback. Returns them.
  std::vector<Callback> pass(Duration time, Status answer = Status::ok) {
    std::vector<Callback> sent;
    for (const TimePoint end = now_ + time; now_ < end;) {
      now_ += 250ms;
      client_.shared->renew(now_);
      expire_state(tables_, now_);
      while (!tables_.deferred.callbacks.empty()) {
        sent.push_back(std::exchange(tables_.deferred.callbacks, {}).front());
        end_callback(tables_, sent.back(), {CallbackOutcome::delivered, answer}, now_);
      }
    }
    return sent;
  }

  void conflict(StateNumber number, storage::RecallCause cause) {
    recall_lease(tables_, {client_.id, number}, cause, now_);
  }

  Tables tables_{.break_time = 45s};
  TimePoint now_{1h};
  Client& client_ =
      add_client(tables_, {.id = 1, .confirmed = true, .reclaim_complete = true}, now_);
};

TEST_F(Recalls, AClientHasALeaseToReturnOneButOnlyTheLeaseBreakTimeForALocalOpen) {
  conflict(hold(), storage::RecallCause::call);
  conflict(hold(), storage::RecallCause::local_open);
  pass(44s);
  EXPECT_EQ(client_.revoked_delegations, 0U);
  pass(45s);
  EXPECT_EQ(client_.revoked_delegations, 1U);
  pass(1s);
  EXPECT_EQ(client_.revoked_delegations, 2U);
  pass(3min);
  EXPECT_EQ(tables_.delegations, 0U) << "it never freed them";
  EXPECT_EQ(tables_.sessions.begin()->second.fore->status_flags, 0U);
}

TEST_F(Recalls, OneThatItsClientNeverGotIsDroppedSoon) {
  conflict(hold(), storage::RecallCause::call);
  EXPECT_GT(pass(5s, Status::badhandle).size(), 1U);
  EXPECT_EQ(tables_.delegations, 0U);
  EXPECT_EQ(tables_.delegation_counts.revoked, 0U);
}

TEST_F(Recalls, ASilentClientKeepsItsDelegationsUntilOneIsWanted) {
  const StateNumber wanted = hold();
  hold();
  expire_state(tables_, now_ += 91s);
  EXPECT_EQ(client_.revoked_delegations, 0U);
  conflict(wanted, storage::RecallCause::call);
  EXPECT_EQ(client_.revoked_delegations, 1U);
}

TEST_F(Recalls, OneOfARemovedFileLapsesWithoutACallback) {
  conflict(hold(), storage::RecallCause::removed);
  EXPECT_TRUE(pass(91s).empty());
  EXPECT_EQ(tables_.delegations, 0U);
}

TEST_F(Recalls, AnIdleWriteDelegationIsRecalled) {
  set_delegation_due(tables_, client_, hold(true), now_ + tables_.limits.idle_writer);
  EXPECT_TRUE(pass(tables_.limits.idle_writer - 1s).empty());
  EXPECT_EQ(pass(1s).size(), 1U);
}

TEST_F(Recalls, AtTheLimitTheLargestHolderIsAskedAndThenMadeToGiveUpAQuarter) {
  tables_.limits.delegations = 32;
  while (!why_not_delegate(tables_, {.client = client_.id, .file = "new"})) {
    hold();
  }
  ASSERT_EQ(tables_.delegations, 8U);
  const std::vector<Callback> asked = pass(1s);
  ASSERT_EQ(asked.size(), 1U);
  EXPECT_EQ(std::get<wire::callback::RecallAny::Arguments>(asked[0].operation).objects_to_keep, 6U);
  drop_delegation(tables_, client_, 5);
  const std::vector<Callback> recalled = pass(5s);
  ASSERT_EQ(recalled.size(), 1U);
  EXPECT_EQ(std::get<wire::callback::Recall::Arguments>(recalled[0].operation).stateid.other.high,
            1U);
}

}  // namespace
}  // namespace rpcrdma::server::v4::state
