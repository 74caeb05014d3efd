#include "model_inode.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace rpcrdma::mount {

void ModelInode::set_size(std::uint64_t new_size) {
  if (size != new_size) {
    device_.note(fmt::format("i_size goes from {} to {}", size, new_size));
  }
  size = new_size;
  ++attr_version;
}

void ModelInode::expire_attributes() {
  ++attr_version;
  expires_ = {};
}

Async<void> ModelInode::offer_attributes(fuse_attr_out reply, std::uint64_t asked) {
  if (attr_version > asked || size_unstable) {
    device_.note(fmt::format("attributes with size {} are dropped", reply.attr.size));
    co_return;
  }
  if (force_attributes(reply, asked) != reply.attr.size) {
    co_await device_.preempt();
    co_await truncate_pages(reply.attr.size);
    co_await invalidate();
  }
}

std::uint64_t ModelInode::force_attributes(const fuse_attr_out& reply, std::uint64_t asked) {
  const Duration valid = std::chrono::seconds(reply.attr_valid) + Duration(reply.attr_valid_nsec);
  expires_ = attr_version > asked ? TimePoint() : device_.scheduler().now() + valid;
  const std::uint64_t old_size = size;
  set_size(reply.attr.size);
  return old_size;
}

Async<void> ModelInode::drop_after_resize(std::uint64_t old_size, std::uint64_t new_size) {
  if (old_size != new_size) {
    co_await device_.preempt();
    co_await truncate_pages(std::min(old_size, new_size));
    co_await invalidate();
  }
}

void ModelInode::note_write(std::uint64_t end) {
  set_size(std::max(size, end));
  expires_ = {};
}

Async<void> ModelInode::lock(bool& flag) {
  while (flag) {
    co_await changed_.wait(nullptr);
  }
  flag = true;
}

void ModelInode::unlock(bool& flag) {
  flag = false;
  changed_.notify_all();
}

Async<ModelInode::PagePtr> ModelInode::lock_page(std::uint64_t index) {
  for (;;) {
    if (!pages_.contains(index)) {
      pages_[index] = std::make_shared<Page>(Page{index});
    }
    const PagePtr page = pages_[index];
    co_await lock(page->locked);
    if (!page->dropped) {
      co_return page;
    }
    unlock(page->locked);
  }
}

/// Null if there is none before `end`. One that is added behind the walk is missed.
Async<ModelInode::PagePtr> ModelInode::lock_next_page(std::uint64_t index, std::uint64_t end) {
  for (;;) {
    const auto next = pages_.lower_bound(index);
    if (next == pages_.end() || next->first * kPage >= end) {
      co_return nullptr;
    }
    const PagePtr page = next->second;
    co_await lock(page->locked);
    if (!page->dropped) {
      co_return page;
    }
    unlock(page->locked);
    index = page->index + 1;
  }
}

AsyncResult<ModelInode::PagePtr> ModelInode::read_page(std::uint64_t index, std::uint64_t handle,
                                                       pid_t thread) {
  if (const auto found = pages_.find(index); found != pages_.end() && found->second->up_to_date) {
    co_return found->second;
  }
  const PagePtr page = co_await lock_page(index);
  client::FileResult<std::string> data = std::string();
  if (!page->up_to_date) {
    co_await await_writeback(index);
    const std::uint64_t asked = attr_version;
    const fuse_read_in request{
        .fh = handle, .offset = index * kPage, .size = static_cast<std::uint32_t>(kPage)};
    data = co_await device_.call(FUSE_READ, id, thread, bytes_of(request));
    if (data) {
      const std::uint64_t end = request.offset + data->size();
      if (data->size() < kPage && end < size && attr_version == asked && !size_unstable) {
        set_size(end);
      }
      page->bytes = *data + std::string(kPage - data->size(), '\0');
      page->up_to_date = true;
    }
  }
  unlock(page->locked);
  if (!data) {
    co_return data.error();
  }
  co_return page;
}

void ModelInode::drop(Page& page) {
  device_.note(
      fmt::format("{} page {} goes", page.dirtied_by != 0 ? "dirty" : "clean", page.index));
  page.dropped = true;
  pages_.erase(page.index);
}

Async<void> ModelInode::invalidate(nfs::ByteRange range) {
  PagePtr page = co_await lock_next_page(range.begin / kPage, range.end);
  while (page) {
    if (page->dirtied_by != 0) {
      co_await write_page(page->index, std::exchange(page->dirtied_by, 0), page->bytes);
    }
    drop(*page);
    unlock(page->locked);
    co_await device_.preempt();
    page = co_await lock_next_page(page->index + 1, range.end);
  }
}

Async<void> ModelInode::truncate_pages(std::uint64_t offset) {
  PagePtr page = co_await lock_next_page(offset / kPage);
  while (page) {
    if (page->index * kPage < offset) {
      device_.note(fmt::format("page {} is cleared from {} on", page->index, offset));
      page->bytes.resize(offset % kPage);
      page->bytes.resize(kPage);
    } else {
      drop(*page);
    }
    unlock(page->locked);
    page = co_await lock_next_page(page->index + 1);
  }
}

/// The WRITE has a copy of the page, so the page is not locked meanwhile.
Async<void> ModelInode::write_dirty_pages() {
  PagePtr page = co_await lock_next_page(0);
  while (page) {
    const std::uint64_t handle = std::exchange(page->dirtied_by, 0);
    unlock(page->locked);
    if (handle != 0) {
      co_await write_page(page->index, handle, page->bytes);
    }
    page = co_await lock_next_page(page->index + 1);
  }
}

/// What lies past the kernel's size is lost.
Async<void> ModelInode::write_page(std::uint64_t index, std::uint64_t handle, std::string bytes) {
  under_writeback_.insert(index);
  if (clears_last_page && index == size / kPage && pages_.contains(index)) {
    device_.note(fmt::format("writeback clears page {} from {} on", index, size));
    bytes.resize(size % kPage);
    pages_[index]->bytes = bytes + std::string(kPage - bytes.size(), '\0');
  }
  while (writeback_blocked_) {
    co_await changed_.wait(nullptr);
  }
  if (index * kPage < size) {
    bytes.resize(std::min<std::uint64_t>(kPage, size - index * kPage));
    const fuse_write_in request{.fh = handle,
                                .offset = index * kPage,
                                .size = static_cast<std::uint32_t>(bytes.size()),
                                .write_flags = FUSE_WRITE_CACHE};
    ++writebacks_sent_;
    const auto written = co_await device_.call(FUSE_WRITE, id, 0, bytes_of(request) + bytes);
    EXPECT_TRUE(written) << "a page could not be written back";
    --writebacks_sent_;
  }
  under_writeback_.erase(index);
  changed_.notify_all();
}

Async<void> ModelInode::await_writeback(std::uint64_t index) {
  while (under_writeback_.contains(index)) {
    co_await changed_.wait(nullptr);
  }
}

Async<void> ModelInode::block_writeback() {
  writeback_blocked_ = true;
  while (writebacks_sent_ > 0) {
    co_await changed_.wait(nullptr);
  }
}

}  // namespace rpcrdma::mount
