#pragma once

#include <boost/intrusive/list.hpp>
#include <memory>

namespace rpcrdma {

/// Lets an object be in one IntrusiveList for each tag. Neither the list nor its members touch the
/// other when they are destroyed, so they may go in any order.
template <typename Tag = void>
using ListHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::normal_link>>;

template <typename Member, typename Tag = void>
using IntrusiveList = boost::intrusive::list<Member, boost::intrusive::base_hook<ListHook<Tag>>>;

/// A list that deletes the members that it still has when it is destroyed.
template <typename Member, typename Tag = void>
struct OwningList : IntrusiveList<Member, Tag> {
  OwningList() = default;
  OwningList(const OwningList&) = delete;
  OwningList& operator=(const OwningList&) = delete;
  ~OwningList() { this->clear_and_dispose(std::default_delete<Member>()); }

  Member& adopt(std::unique_ptr<Member> member) {
    this->push_back(*member);
    return *member.release();
  }

  std::unique_ptr<Member> extract(Member& member) {
    this->erase(this->iterator_to(member));
    return std::unique_ptr<Member>(&member);
  }
};

}  // namespace rpcrdma
