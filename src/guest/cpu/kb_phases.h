/* A barrier for any set of threads, made of atomics and fences as a kernel could make it. A waiting
 * thread spins, which lets the others run. */
#ifndef KB_PHASES_H
#define KB_PHASES_H

#include "cuda_runtime.h"

namespace __kb
{

template <bool within_block = true> class Phases
{
public:
    void reset(unsigned arrivals) { expected = pending = arrivals, phase = 0; }
    void drop() { atomicSub(&expected, 1); }

    /* Returns the phase that the caller came in. The last to come runs `complete`. */
    template <class Completion> unsigned arrive(unsigned count, Completion &&complete)
    {
        unsigned own = atomicOr(&phase, 0);
        fence();
        if (atomicSub(&pending, count) != count) return own;
        fence();
        complete();
        atomicExch(&pending, atomicOr(&expected, 0));
        fence();
        atomicAdd(&phase, 1);
        return own;
    }

    unsigned arrive()
    {
        return arrive(1, [] {});
    }

    /* Whether the latest phase of this parity has ended. */
    bool has_ended(unsigned parity)
    {
        if ((atomicOr(&phase, 0) ^ parity) % 2 == 0) return false;
        fence();
        return true;
    }

    void wait(unsigned parity)
    {
        while (!has_ended(parity)) {
        }
    }

private:
    unsigned expected, pending, phase;

    static void fence() { within_block ? __threadfence_block() : __threadfence(); }
};

/* A group's asynchronous copy. It may end at any time before its wait does, so it ends at once. */
template <class Group> void copy_share(const Group &group, void *to, const void *from, size_t size)
{
    size_t share = (size + group.size() - 1) / group.size(), start = share * group.thread_rank();
    if (start < size)
        memcpy((char *)to + start, (const char *)from + start,
               share < size - start ? share : size - start);
}

} // namespace __kb

#endif
