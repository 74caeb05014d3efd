// A queue pair's send queue: posting, waiting and completing.

#include "standin/device/queue_pair.hpp"

namespace rpcrdma::standin {
namespace {

constexpr std::uint8_t kRetryForEver = 7;
constexpr Nanoseconds kInboxPause = 200'000;

Nanoseconds ack_timeout(std::uint8_t code) { return Nanoseconds{4096} << code; }

/// From 0.01 ms for 1, through 0.02, 0.03, 0.04, 0.06 and so on, to 655.36 ms for 0.
Nanoseconds rnr_delay(std::uint8_t code) {
  const unsigned step = code == 0 ? 32 : code;
  return step == 1 ? 10'000 : Nanoseconds{step % 2 == 0 ? 10'000 : 15'000} << step / 2;
}

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
      return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ:
      return IBV_WC_RDMA_READ;
    case IBV_WR_BIND_MW:
      return IBV_WC_BIND_MW;
    case IBV_WR_LOCAL_INV:
      return IBV_WC_LOCAL_INV;
    default:
      return IBV_WC_SEND;
  }
}

int describe_window_work(const ibv_send_wr& wr, Work& work) {
  if (wr.opcode == IBV_WR_LOCAL_INV) {
    work.rkey = wr.invalidate_rkey;
    return 0;
  }
  const ibv_mw_bind_info& bind = wr.bind_mw.bind_info;
  if (wr.bind_mw.mw == nullptr || bind.mr == nullptr || bind.length > UINT32_MAX) {
    return EINVAL;
  }
  work.binding = {wr.bind_mw.mw->handle >> 8U,
                  wr.bind_mw.rkey,
                  {bind.addr, static_cast<std::uint32_t>(bind.length), bind.mr->lkey},
                  bind.mw_access_flags};
  return 0;
}

}  // namespace

int QueuePair::describe(const ibv_send_wr& wr, Work& work) const {
  const CardProfile& card = process_.settings.card;
  work = {.wr_id = wr.wr_id,
          .sequence = posted_ + 1,
          .opcode = wr.opcode,
          .signalled = signals_all_ || (wr.send_flags & IBV_SEND_SIGNALED) != 0};
  if (posted_ - retired_.load(std::memory_order_relaxed) >= cap_.max_send_wr) {
    return ENOMEM;
  }
  auto entries = static_cast<std::uint32_t>(wr.num_sge);
  switch (wr.opcode) {
    case IBV_WR_SEND:
      break;
    case IBV_WR_SEND_WITH_INV:
      work.rkey = wr.invalidate_rkey;
      if (card.fails_send_with_invalidate && process_.settings.is_rdma_core_44) {
        return EINVAL;
      }
      break;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_READ:
      work.remote_address = wr.wr.rdma.remote_addr;
      work.rkey = wr.wr.rdma.rkey;
      break;
    case IBV_WR_BIND_MW:
    case IBV_WR_LOCAL_INV:
      return card.windows == Windows::working ? describe_window_work(wr, work) : EINVAL;
    default:
      return EINVAL;
  }
  const bool reads = wr.opcode == IBV_WR_RDMA_READ;
  if (entries > cap_.max_send_sge || (reads && entries > card.max_sge_rd)) {
    return EINVAL;
  }
  if (entries == 0 && card.reads_entry_of_empty_list && wr.sg_list != nullptr) {
    entries = 1;
  }
  work.entries = {wr.sg_list, entries};
  for (const ibv_sge& entry : work.entries) {
    work.length += entry.length;
  }
  work.is_inline = (wr.send_flags & IBV_SEND_INLINE) != 0 && !reads &&
                   card.inline_excess != InlineExcess::ignored;
  return work.is_inline && work.length > inline_limit_ ? EINVAL : 0;
}

void QueuePair::count(const Work& work) {
  Counters& counters = record.counters;
  const auto bump_if = [&counters](bool condition, Counter counter) {
    if (condition) {
      counters.bump(counter);
    }
  };
  bump_if(work.signalled, Counter::signalled);
  if (work.opcode == IBV_WR_SEND || work.opcode == IBV_WR_SEND_WITH_INV) {
    counters.bump(Counter::sends);
    bump_if(work.is_inline, Counter::inline_sends);
    bump_if(work.opcode == IBV_WR_SEND_WITH_INV, Counter::sends_with_invalidate);
  } else if (work.opcode == IBV_WR_RDMA_WRITE) {
    counters.bump(Counter::writes);
    bump_if(work.length == 0, Counter::zero_length_writes);
  } else {
    bump_if(work.opcode == IBV_WR_RDMA_READ, Counter::reads);
    bump_if(work.opcode == IBV_WR_BIND_MW, Counter::binds);
    bump_if(work.opcode == IBV_WR_LOCAL_INV, Counter::local_invalidates);
  }
}

[[gnu::flatten]] int QueuePair::post_send(ibv_send_wr* wr, ibv_send_wr** bad) {
  const std::scoped_lock lock(lock_);
  int error = record.state < IBV_QPS_RTS ? EINVAL : 0;
  if (error == 0) {
    record.counters.bump(Counter::doorbells);
    Visit visit(process_, record);
    for (Work work; wr != nullptr; wr = wr->next) {
      error = describe(*wr, work);
      if (error != 0) {
        break;
      }
      ++posted_;
      count(work);
      if (!waiting_.empty() || !attempt(visit, work)) {
        keep(work);
      }
    }
  }
  if (error != 0) {
    *bad = wr;
  }
  if (record.state == IBV_QPS_ERR) {
    flush();
  }
  return error;
}

void QueuePair::keep(const Work& work) {
  Waiting& kept = waiting_.emplace_back(Waiting{work, {work.entries.begin(), work.entries.end()}});
  if (work.is_inline) {
    for (const ibv_sge& entry : work.entries) {
      const auto* data = reinterpret_cast<const std::byte*>(entry.addr);
      kept.inline_data.insert(kept.inline_data.end(), data, data + entry.length);
    }
    kept.entries = {{reinterpret_cast<std::uintptr_t>(kept.inline_data.data()),
                     static_cast<std::uint32_t>(work.length), 0}};
  }
  kept.work.entries = kept.entries;
}

void QueuePair::retry() {
  const std::scoped_lock lock(lock_);
  {
    Visit visit(process_, record);
    while (!waiting_.empty() && attempt(visit, waiting_.front().work)) {
      waiting_.pop_front();
    }
  }
  if (record.state == IBV_QPS_ERR) {
    flush();
  }
}

bool QueuePair::attempt(Visit& visit, const Work& work) {
  if (record.state == IBV_QPS_ERR) {
    return false;
  }
  Outcome outcome = visit.perform(work);
  if (outcome.delay != Delay::none) {
    outcome.status = postpone(outcome);
    if (outcome.status == IBV_WC_SUCCESS) {
      return false;
    }
  }
  timeouts_ = rnr_naks_ = 0;
  if (outcome.status != IBV_WC_SUCCESS) {
    record.counters.bump(Counter::failed_wrs);
    record.state = IBV_QPS_ERR;
  }
  if (work.signalled || outcome.status != IBV_WC_SUCCESS) {
    complete(work, outcome.status);
  }
  return true;
}

ibv_wc_status QueuePair::postpone(const Outcome& outcome) {
  constexpr std::uint8_t kTimeoutWhenEndless = 14;
  Nanoseconds pause = kInboxPause;
  if (outcome.delay == Delay::no_answer) {
    if (record.timeout != 0 && timeouts_++ > record.retry_cnt) {
      return IBV_WC_RETRY_EXC_ERR;
    }
    // The last timeout is waited for too. TCP, under iWARP, repeats far sooner than it gives up.
    pause = ack_timeout(record.timeout != 0 ? record.timeout : kTimeoutWhenEndless);
    if (process_.settings.card.link == LinkLayer::iwarp) {
      pause >>= record.retry_cnt + 1U - timeouts_;
    }
  } else if (outcome.delay == Delay::no_receive) {
    if (record.rnr_retry != kRetryForEver && rnr_naks_++ >= record.rnr_retry) {
      return IBV_WC_RNR_RETRY_EXC_ERR;
    }
    timeouts_ = 0;
    pause = rnr_delay(outcome.rnr_timer);
  }
  process_.retry_at(now() + pause, qp_num);
  return IBV_WC_SUCCESS;
}

void QueuePair::complete(const Work& work, ibv_wc_status status) {
  CompletionQueue::of(send_cq).push({this, work.wr_id, status, completion_opcode(work.opcode),
                                     static_cast<std::uint32_t>(work.length), 0, work.sequence});
}

}  // namespace rpcrdma::standin
