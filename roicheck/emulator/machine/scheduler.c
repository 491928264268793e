/* The scheduler. Blocks run one after another, and each thread of a block is a coroutine.
 *
 * A thread runs until it has to wait for others. A warp runs as far as it can before the next one
 * starts, which is the order in which a missing barrier does the most harm.
 */
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#include "races.h"

enum { STACK_BYTES = 1 << 20 };
/* A warp whose lanes poll gives way to the next warp after this many turns. */
enum { MOST_TURNS = 256 };
enum { UNALIGNED = 1 << 31 }; /* in a barrier's detail: threads may come from different code */

Launch *launch;
u32 launch_number;
u64 block_number;
static Thread threads[MOST_THREADS], *newest;
static Warp warps[MOST_THREADS / 32];
static u32 thread_count, warp_count, coroutine_count, block_position[3], barrier_votes, barrier_voters;
static Context scheduler, abandon;

__attribute__((noinline)) static _Noreturn void jump_to(Context context) {
    __builtin_longjmp(context, 1);
}

_Noreturn void fail(Fault fault) {
    launch->fault = fault;
    jump_to(abandon);
}

/* Coroutines. A function that switches between them must look to its callers like any other. */

#define SWITCHES __attribute__((noinline, noipa))

static void run_threads(void) {
    Thread *volatile t = newest;
    if (__builtin_setjmp(t->start)) {
        launch->code(t, launch->parameters, launch->symbols);
        u32 lane = 1u << t->index % 32;
        t->warp->alive &= ~lane, t->warp->ready &= ~lane;
    }
    jump_to(scheduler);
}

/* makecontext only sets up the stack. Switching with it would take a system call each time. */
SWITCHES static void add_coroutine(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    /* Uneven sizes keep the tops of the stacks from sharing a few sets of the cache. */
    u64 size = STACK_BYTES + coroutine_count % 64 * 320;
    void *stack = mmap(0, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (stack == MAP_FAILED) fail((Fault){"out of memory"});
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    makecontext(&context, run_threads, 0);
    newest = threads + coroutine_count++;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

/* Each lane that is ready runs until it ends or takes turns. */
SWITCHES static void resume_lanes(Warp *warp) {
    volatile u32 left = warp->ready;
    __builtin_setjmp(scheduler);
    if (!left) return;
    u32 lane = launch->reverses_threads ? 31 - __builtin_clz(left) : __builtin_ctz(left);
    left ^= 1u << lane;
    jump_to(*warp->lanes[lane].resume);
}

SWITCHES void take_turns(Thread *t) {
    t->resume = &t->stopped;
    if (!__builtin_setjmp(t->stopped)) jump_to(scheduler);
}

EXPORT void ptx_sleep(Thread *t) { take_turns(t); }

static void wait_at(Thread *t, Collective *collective, u32 mask, u32 detail, u32 site) {
    t->collective = collective, t->mask = mask, t->detail = detail, t->site = site;
    t->warp->ready &= ~(1u << t->index % 32);
    take_turns(t);
}

static _Noreturn void fail_beside(const char *kind, const Thread *t, const Thread *other) {
    fail((Fault){kind, access_by(t, t->site, 0), access_by(other, other->site, 0), t->mask});
}

/* Warps */

void meet(Thread *t, Collective *collective, u32 mask, u32 detail, u32 site) {
    if (!(mask >> t->index % 32 & 1))
        fail((Fault){"not in mask", access_by(t, site, 0), .address = mask});
    t->warp->meeting |= 1u << t->index % 32;
    wait_at(t, collective, mask, detail, site);
}

/* The lanes that a waiting thread's mask names, and that do not wait with it. */
static u32 absent_lanes(const Thread *t) {
    const Warp *warp = t->warp;
    u32 wanted = t->mask & warp->alive, absent = wanted & ~warp->meeting;
    EACH_LANE (lane, wanted & warp->meeting) {
        const Thread *other = warp->lanes + lane;
        if (other->collective != t->collective || (other->mask & warp->alive) != wanted)
            absent |= 1u << lane;
    }
    return absent;
}

static void complete_collectives(Warp *warp) {
    for (u32 left = warp->meeting; left;) {
        const Thread *t = warp->lanes + __builtin_ctz(left);
        u32 members = t->mask & warp->alive;
        left &= left - 1;
        if (absent_lanes(t)) continue;
        note_warp_sync(warp, members);
        t->collective(warp->lanes, members);
        warp->meeting &= ~members, warp->ready |= members, left &= ~members;
    }
}

/* activemask gives the lanes that reach the instruction in the same turn. */
EXPORT u32 ptx_active_mask(Thread *t, u32 instruction) {
    t->collective = 0, t->detail = instruction, t->mask = 0;
    take_turns(t);
    if (t->mask) return t->mask;
    u32 together = 0;
    EACH_LANE (lane, t->warp->ready) {
        const Thread *other = t->warp->lanes + lane;
        bool is_here = !other->collective && other->detail == instruction && !other->mask;
        if (is_here && (launch->reverses_threads ? other <= t : other >= t)) together |= 1u << lane;
    }
    EACH_LANE (lane, together) t->warp->lanes[lane].mask = together;
    return together;
}

static void run_warp(Warp *warp) {
    for (u32 turn = 0; warp->ready && turn < MOST_TURNS; turn++) {
        resume_lanes(warp);
        complete_collectives(warp);
    }
}

/* Blocks */

static void barrier(Thread *lanes, u32 members) {}

/* Wait at a block's barrier. `detail` numbers the instruction. */
EXPORT void ptx_barrier(Thread *t, u32 name, u32 count, u32 vote, u32 detail, u32 site) {
    if (count && (count + 31) / 32 != warp_count)
        fail((Fault){"partial barrier", access_by(t, site, 0)});
    t->operands[0] = vote;
    wait_at(t, barrier, name, detail, site);
}

/* The votes at the last barrier, and above them the number of voters. */
EXPORT u64 ptx_barrier_votes(Thread *t) { return barrier_votes | (u64)barrier_voters << 32; }

static bool is_alive(const Thread *t) { return t->warp->alive >> t->index % 32 & 1; }

/* No thread can run, so all that are left must be at one barrier. Returns false if none is left.
 * A thread may have ended early, but not have gone round the barrier to the code behind it. */
static bool release_barrier(void) {
    const Thread *first = 0, *end = threads + thread_count;
    for (const Warp *warp = warps; warp < warps + warp_count; warp++) {
        if (!first && warp->alive) first = warp->lanes + __builtin_ctz(warp->alive);
        if (!warp->meeting) continue;
        const Thread *t = warp->lanes + __builtin_ctz(warp->meeting);
        fail_beside("absent lane", t, warp->lanes + __builtin_ctz(absent_lanes(t)));
    }
    if (!first) return false;
    barrier_votes = barrier_voters = 0;
    for (const Thread *t = threads; t < end; t++) {
        if (!is_alive(t)) {
            if (first->detail < 64 && t->barriers_behind >> first->detail & 1)
                fail_beside("skipped barrier", first, t);
            continue;
        }
        bool is_elsewhere = t->detail != first->detail && !(t->detail & first->detail & UNALIGNED);
        if (is_elsewhere || t->mask != first->mask) fail_beside("divergent barrier", first, t);
        barrier_votes += t->operands[0], barrier_voters++;
    }
    for (Warp *warp = warps; warp < warps + warp_count; warp++) warp->ready = warp->alive;
    note_barrier();
    return true;
}

static void run_block(void) {
    note_block_start();
    reset_windows(thread_count);
    idle_polls = 0;
    for (u32 w = 0; w < warp_count; w++) {
        u32 lanes = thread_count - 32 * w, all = lanes < 32 ? (1u << lanes) - 1 : UINT32_MAX;
        warps[w] = (Warp){threads + 32 * w, .alive = all, .ready = all};
    }
    for (Thread *t = threads; t < threads + thread_count; t++) {
        t->resume = &t->start, t->collective = barrier;
        t->barriers_behind = t->polled = t->site = t->copy_count = t->copy_group = 0;
    }
    for (bool is_busy = true; is_busy || release_barrier();) {
        is_busy = false;
        for (u32 w = 0; w < warp_count; w++) {
            Warp *warp = warps + (launch->reverses_threads ? warp_count - 1 - w : w);
            run_warp(warp);
            is_busy |= warp->ready != 0;
        }
    }
}

static void set_position(u32 *position, u64 index, const u32 *shape) {
    for (u32 axis = 0; axis < 3; index /= shape[axis++]) position[axis] = index % shape[axis];
}

static void run_grid(void) {
    u64 block_count = (u64)launch->grid[0] * launch->grid[1] * launch->grid[2];
    thread_count = launch->block[0] * launch->block[1] * launch->block[2];
    warp_count = (thread_count + 31) / 32;
    while (coroutine_count < thread_count) add_coroutine();
    for (u32 index = 0; index < thread_count; index++) {
        Thread *t = threads + index;
        t->index = index, t->warp = warps + index / 32;
        set_position(t->position, index, launch->block);
        memset(t->synced_with, 0, sizeof t->synced_with);
    }
    start_race_checks(block_count);
    watch_written_regions();
    for (block_number = 0; block_number < block_count; block_number++) {
        u64 index = launch->reverses_blocks ? block_count - 1 - block_number : block_number;
        set_position(block_position, index, launch->grid);
        run_block();
    }
    finish_race_checks();
}

EXPORT void run_launch(Launch *next) {
    launch = next, launch_number++;
    if (!__builtin_setjmp(abandon)) run_grid();
    forget_history();
}

EXPORT void ptx_stop(Thread *t, u32 site) { fail((Fault){"trap", access_by(t, site, 0)}); }

EXPORT void ptx_fail_assertion(Thread *t, u64 message, u32 site) {
    fail((Fault){"assertion", access_by(t, site, 0), .address = message});
}

EXPORT void ptx_unsupported(Thread *t, u32 instruction, u32 site) {
    fail((Fault){"unsupported", access_by(t, site, 0), .size = instruction});
}

/* Special registers */

#define SPECIAL(name, value) \
    EXPORT u64 ptx_special_##name(const Thread *t, u32 axis) { return value; }

static u64 nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

SPECIAL(tid, t->position[axis])
SPECIAL(ntid, launch->block[axis])
SPECIAL(ctaid, block_position[axis])
SPECIAL(nctaid, launch->grid[axis])
SPECIAL(laneid, t->index % 32)
SPECIAL(warpid, t->index / 32)
SPECIAL(lanemask_eq, 1u << t->index % 32)
SPECIAL(lanemask_lt, (1u << t->index % 32) - 1)
SPECIAL(lanemask_le, (2u << t->index % 32) - 1)
SPECIAL(lanemask_gt, ~((2u << t->index % 32) - 1))
SPECIAL(lanemask_ge, ~((1u << t->index % 32) - 1))
SPECIAL(dynamic_smem_size, launch->dynamic_bytes)
SPECIAL(clock, nanoseconds())
SPECIAL(clock64, nanoseconds())
SPECIAL(globaltimer, nanoseconds())
