#pragma once

// What the data path needs so as to make no system call and, once warm, no allocation.

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <vector>

namespace rpcrdma::standin {

class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      ::sched_yield();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

template <typename Item>
class Fifo {
 public:
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  void push(const Item& item) {
    if (size_ == capacity_) {
      std::rotate(items_.begin(), items_.begin() + static_cast<std::ptrdiff_t>(first_),
                  items_.end());
      first_ = 0;
      capacity_ = std::max<std::size_t>(2 * capacity_, 8);
      items_.resize(capacity_);
    }
    items_[(first_ + size_++) & (capacity_ - 1)] = item;
  }

  Item pop() {
    const std::size_t place = first_;
    first_ = (first_ + 1) & (capacity_ - 1);
    --size_;
    return items_[place];
  }

  template <typename Predicate>
  void erase_if(const Predicate& unwanted) {
    for (std::size_t left = size_; left > 0; --left) {
      if (const Item item = pop(); !unwanted(item)) {
        push(item);
      }
    }
  }

 private:
  std::vector<Item> items_;
  std::size_t capacity_ = 0;
  std::size_t first_ = 0;
  std::size_t size_ = 0;
};

}  // namespace rpcrdma::standin
