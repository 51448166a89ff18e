/* A group's asynchronous copies. They end at once, so a wait is only the group's barrier. */
#ifndef _COOPERATIVE_GROUPS_MEMCPY_ASYNC
#define _COOPERATIVE_GROUPS_MEMCPY_ASYNC

#include "../cooperative_groups.h"

namespace cooperative_groups
{

/* This size counts bytes, and the next two count elements. */
template <class Group>
void memcpy_async(const Group &group, void *to, const void *from, size_t size)
{
    __kb::copy_share(group, to, from, size);
}

template <class Group, class Element>
void memcpy_async(const Group &group, Element *to, size_t room, const Element *from, size_t count)
{
    __kb::copy_share(group, to, from, (room < count ? room : count) * sizeof *to);
}

template <class Group> void wait(const Group &group) { group.sync(); }
template <unsigned prior, class Group> void wait_prior(const Group &group) { group.sync(); }

} // namespace cooperative_groups

#endif
