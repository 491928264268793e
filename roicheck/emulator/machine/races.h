/* The race detector, which finds accesses that nothing orders, whatever values they produce.
 *
 * Time is a tick that moves on at each block, barrier, warp sync and fence. Blocks run one after
 * another, so a stamp's tick also tells its block. Each element remembers its last write, two
 * reads and two atomics. Of two, one is the last and the other the most distant from it.
 */
#pragma once

#include "machine.h"

enum { ORDERED, SAME_WARP, SAME_BLOCK, OTHER_BLOCK }; /* distances, the nearest first */

typedef struct {
    u32 now, block_start, barrier;
    u32 acquired; /* the block's last strong read */
} Ticks;

extern Ticks ticks;
extern Fault late_replica; /* the race of the load that is being made, if it may be harmless */

void start_race_checks(u64 block_count);
void finish_race_checks(void);
void forget_history(void);
void note_block_start(void);
void note_barrier(void);
void note_flag(void);
void note_warp_sync(Warp *warp, u32 members);
void note_conditional_atomic(const Thread *t, Stamp last_read);
void report_race(const Thread *t, const Region *region, u64 element, Stamp now, Stamp earlier);
void watch(Region *region);
void set_element_size(Region *region, u32 bits);
Stamp *start_history(Region *region, u32 which);

INLINE u32 distance(const Thread *t, const Region *region, Stamp stamp) {
    if (stamp.tick < ticks.block_start)
        return stamp.tick && region->space == GLOBAL ? OTHER_BLOCK : ORDERED;
    if (stamp.tick < ticks.barrier || stamp.thread == t->index) return ORDERED;
    if (stamp.thread / 32 != t->index / 32) return SAME_BLOCK;
    bool is_synced = stamp.tick < t->warp->synced || stamp.tick < t->synced_with[stamp.thread % 32];
    return is_synced ? ORDERED : SAME_WARP;
}

INLINE Stamp recalled(const Region *region, u32 which, u64 element) {
    return region->history[which] ? region->history[which][element] : (Stamp){0};
}

INLINE void remember(Region *region, u32 which, u64 element, Stamp stamp) {
    Stamp *history = region->history[which];
    (history ? history : start_history(region, which))[element] = stamp;
}

/* Remember a read or an atomic, and keep the one before if no other is more distant. */
INLINE void remember_two(const Thread *t, Region *region, u32 last, u64 element, Stamp now) {
    Stamp before = recalled(region, last, element);
    u32 apart = distance(t, region, before);
    if (apart && apart >= distance(t, region, recalled(region, last + 1, element)))
        remember(region, last + 1, element, before);
    remember(region, last, element, now);
}

INLINE void require_order(const Thread *t, Region *region, u32 which, u64 element, Stamp now) {
    Stamp earlier = recalled(region, which, element);
    if (UNLIKELY(distance(t, region, earlier) && !(earlier.how & now.how & STRONG)))
        report_race(t, region, element, now, earlier);
}

INLINE void check_read(const Thread *t, Region *region, u64 element, Stamp now) {
    require_order(t, region, LAST_WRITE, element, now);
    if (UNLIKELY(region->history[LAST_ATOMIC])) {
        require_order(t, region, LAST_ATOMIC, element, now);
        require_order(t, region, OTHER_ATOMIC, element, now);
    }
    remember_two(t, region, LAST_READ, element, now);
}

INLINE void check_write(const Thread *t, Region *region, u64 element, Stamp now) {
    for (u32 which = 0; which < HISTORIES; which++) require_order(t, region, which, element, now);
    if (now.how & STRONG) remember_two(t, region, LAST_ATOMIC, element, now);
    else remember(region, LAST_WRITE, element, now);
}

/* A write that changes nothing counts as a read: only a later change can race with it. */
INLINE void check_rewrite(const Thread *t, Region *region, u64 element, Stamp now) {
    if (now.how & ATOMIC) return check_read(t, region, element, now);
    Stamp first = recalled(region, LAST_WRITE, element);
    if (!distance(t, region, first)) return remember_two(t, region, LAST_READ, element, now);
    /* Either write may be the one that lands, so this thread's warp may read the value back. */
    remember(region, OTHER_READ, element, first);
    now.how |= REDUNDANT;
    remember(region, LAST_WRITE, element, now);
}

/* An element is as wide as the narrowest access to its region so far. */
INLINE u64 first_element(Region *region, u64 address, u32 size) {
    if (UNLIKELY(size < 1u << region->element_bits)) set_element_size(region, __builtin_ctz(size));
    return (address >> region->element_bits) - (region->start >> region->element_bits);
}

/* `changes` is not zero in the bytes that a write changes. */
INLINE void check_order(const Thread *t, Region *region, u64 address, u32 size, u32 how, u32 site,
                        Wide changes) {
    if (!region->next_watched) return;
    u64 element = first_element(region, address, size);
    u32 width = 1u << region->element_bits;
    Stamp now = {ticks.now, site, t->index, how & 15};
    for (u32 byte = 0; byte < size; byte += width, element++) {
        if (how & CONDITIONAL) note_conditional_atomic(t, recalled(region, LAST_READ, element));
        if (!(how & WRITE)) check_read(t, region, element, now);
        else if (width == size ? changes : changes >> 8 * byte << (128 - 8 * width))
            check_write(t, region, element, now);
        else check_rewrite(t, region, element, now);
    }
}
