// Hopper's TMA (bulk copies), mbarriers, release and acquire, and register reallocation between warpgroups.
#pragma once
#include "ptx.cuh"

// An mbarrier in shared memory.
struct Mbarrier {
    uint32_t address;

    DEVICE void init(int arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    }
    DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

    // Arrives, and makes this phase also wait for `bytes` of TMA loads, some of which may have landed already.
    DEVICE void arrive_expect_tx(int bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
    }

    // Waits until `phase`, which is the current one or the one before, has completed. Phase -1 counts as completed.
    DEVICE void wait(int phase) const {
        asm volatile("{ .reg .pred done, timed_out; .reg .u32 polls;"
                     "  mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @done bra end;"
                     "  mov.u32 polls, %2;"
                     "again: sub.u32 polls, polls, 1; setp.eq.u32 timed_out, polls, 0;"
                     "  @timed_out st.global.u32 [%3], polls;"
                     "  mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;"
                     "end: }" ::"r"(address), "r"(phase & 1), "n"(MAX_POLLS), "l"(0ull)
                     : "memory");
    }
};

// True in one lane of the warp. Unlike `lane == 0`, it lets the compiler keep addresses in uniform registers.
DEVICE bool elect_one() {
    uint32_t elected;
    asm volatile("{ .reg .pred chosen; elect.sync _|chosen, 0xffffffff; selp.u32 %0, 1, 0, chosen; }" : "=r"(elected));
    return elected;
}

// One arrival for the whole warp. racecheck credits only the elected lane, so a warp that has read a stage with plain
// loads arrives with every thread instead.
DEVICE void arrive_as_warp(Mbarrier barrier) {
    __syncwarp();
    if (elect_one()) barrier.arrive();
}

// Starts a TMA load of `bytes`, a multiple of 16, into shared memory.
DEVICE void tma_load(uint32_t target, const void *source, int bytes, Mbarrier done) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(target), "l"(source), "r"(bytes), "r"(done.address)
                 : "memory");
}

// Starts a TMA store of `bytes`, a multiple of 16, from shared memory.
DEVICE void tma_store(void *target, uint32_t source, int bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(target), "r"(source), "r"(bytes)
                 : "memory");
}

// Commits this thread's TMA stores, and waits until their shared memory may be reused.
DEVICE void tma_store_wait_read() {
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Waits until they have reached global memory too.
DEVICE void tma_store_wait() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// Pairs with `load_acquire`: a thread that sees the word also sees what was written before it.
DEVICE void store_release(uint32_t *target, uint32_t word) {
    asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(target), "r"(word) : "memory");
}

DEVICE uint2 load_acquire(const uint2 *source) {
    uint2 words;
    asm volatile("ld.acquire.gpu.global.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words.x), "=r"(words.y)
                 : "l"(source)
                 : "memory");
    return words;
}

// Counts towards `named_barrier(id, threads)` without waiting.
DEVICE void named_barrier_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Set the register count of each thread of the warpgroup.
template <int COUNT> DEVICE void setmaxnreg_dec() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEVICE void setmaxnreg_inc() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
