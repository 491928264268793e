/* The race detector's cold paths: its clock, its memory and its verdicts. */
#include "races.h"

#include <sys/mman.h>

enum { SMALL_BYTES = 1 << 15 };

typedef struct {
    u32 start, released, flagged; /* the ticks of its start, its last fence and its last flag */
} Block;

Ticks ticks;
Fault late_replica;
static Block *blocks;
static u64 blocks_bytes;
static Region end_of_list, *watched = &end_of_list;

/* A plain read that races with atomics is harmless if a conditional atomic then checks it, as in
 * `old = *p; atomicCAS(p, old, ...)`. So such races wait here until the launch has ended. */
static Fault suspects[MOST_SUSPECTS];
static u32 suspect_count, checked_in_launch[SITES];

/* Large stretches of zeros take memory only where they are written. */
static void *zeros(u64 size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *start = size <= SMALL_BYTES ? calloc(size, 1)
                                      : mmap(0, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (!start || start == MAP_FAILED) fail((Fault){"out of memory"});
    return start;
}

static void discard(void *start, u64 size) {
    if (size <= SMALL_BYTES) free(start);
    else if (start) munmap(start, size);
}

static u64 element_count(const Region *region, u32 bits) { return (region->size >> bits) + 2; }

Stamp *start_history(Region *region, u32 which) {
    u64 count = element_count(region, region->element_bits);
    return region->history[which] = zeros(count * sizeof(Stamp));
}

void watch(Region *region) {
    if (region->next_watched || region->space == LOCAL || launch->races == NO_RACES) return;
    region->next_watched = watched, watched = region, region->element_bits = 4;
}

void set_element_size(Region *region, u32 bits) {
    u32 old_bits = region->element_bits;
    u64 first = region->start >> bits, old_first = region->start >> old_bits;
    region->element_bits = bits;
    for (u32 which = 0; which < HISTORIES; which++) {
        Stamp *old = region->history[which];
        if (!old) continue;
        region->history[which] = 0;
        for (u64 element = 0; element < element_count(region, bits); element++) {
            Stamp stamp = old[((first + element) >> (old_bits - bits)) - old_first];
            if (stamp.tick) remember(region, which, element, stamp);
        }
        discard(old, element_count(region, old_bits) * sizeof(Stamp));
    }
}

void start_race_checks(u64 block_count) {
    ticks = (Ticks){0}, suspect_count = 0, late_replica.kind = 0;
    blocks = zeros(blocks_bytes = block_count * sizeof(Block));
}

void forget_history(void) {
    while (watched != &end_of_list) {
        Region *region = watched;
        for (u32 which = 0; which < HISTORIES; which++) {
            u64 size = element_count(region, region->element_bits) * sizeof(Stamp);
            discard(region->history[which], size), region->history[which] = 0;
        }
        watched = region->next_watched, region->next_watched = 0;
    }
    discard(blocks, blocks_bytes), blocks = 0;
}

static u32 next_tick(void) {
    if (!++ticks.now) fail((Fault){"too long"});
    return ticks.now;
}

void note_block_start(void) {
    blocks[block_number].start = ticks.block_start = ticks.barrier = next_tick();
    ticks.acquired = 0;
}

void note_barrier(void) { ticks.barrier = next_tick(); }

void note_warp_sync(Warp *warp, u32 members) {
    if (members == UINT32_MAX) {
        warp->synced = next_tick();
        return;
    }
    u32 known[32] = {0}, now = next_tick();
    EACH_LANE (lane, members)
        for (u32 other = 0; other < 32; other++)
            if (warp->lanes[lane].synced_with[other] > known[other])
                known[other] = warp->lanes[lane].synced_with[other];
    EACH_LANE (lane, members) known[lane] = now;
    EACH_LANE (lane, members) memcpy(warp->lanes[lane].synced_with, known, sizeof known);
}

/* A fence, or an access with release semantics, publishes what came before it. */
EXPORT void ptx_release(Thread *t) {
    blocks[block_number].released = t->warp->released = next_tick();
}

/* A volatile store needs no fence to say that the block has read its input. CUB relies on that
 * when it selects in place. */
void note_flag(void) { blocks[block_number].flagged = ticks.now; }

static u64 block_at(u32 tick) {
    u64 low = 0, high = block_number;
    while (low < high) {
        u64 middle = (low + high + 1) / 2;
        if (blocks[middle].start <= tick) low = middle;
        else high = middle - 1;
    }
    return low;
}

/* An access is handed over if a fence followed it, and this block has since read a flag or taken
 * a lock. Which flag it was is not tracked, so this can miss a race, but not invent one. */
static bool is_handed_over(const Thread *t, Stamp earlier) {
    u64 block = block_at(earlier.tick);
    const Warp *warp = t->warp - t->index / 32 + earlier.thread / 32;
    u32 released = block == block_number ? warp->released : blocks[block].released;
    bool is_flagged = block != block_number && !(earlier.how & WRITE) &&
                      blocks[block].flagged > earlier.tick;
    return (released > earlier.tick || is_flagged) && ticks.acquired > earlier.tick;
}

void note_conditional_atomic(const Thread *t, Stamp read) {
    if (read.thread == t->index && read.tick >= ticks.barrier)
        checked_in_launch[read.site] = launch_number;
}

static u32 site_of_read(const Fault *race) {
    return race->access.how & WRITE ? race->other.site : race->access.site;
}

void report_race(const Thread *t, const Region *region, u64 element, Stamp now, Stamp earlier) {
    bool both_write = now.how & earlier.how & WRITE;
    if (both_write && region->space == GLOBAL && launch->races == READ_RACES) return;
    /* Replicas of a sum, which may differ in their last bit, all go to one place. */
    if (both_write && region->space == SHARED && launch->has_replicas) return;
    if (earlier.how & REDUNDANT && !both_write && distance(t, region, earlier) == SAME_WARP) return;
    if (is_handed_over(t, earlier)) return;
    u32 bits = region->element_bits;
    Access other = {block_at(earlier.tick), earlier.thread, earlier.site, earlier.how};
    u64 address = ((region->start >> bits) + element) << bits;
    Fault race = {"race", access_by(t, now.site, now.how), other, address, 1u << bits};
    /* All the replicas of a small tile load it, and only the first stores it. */
    if (launch->has_replicas && !(now.how & WRITE) && other.block == block_number) {
        late_replica = race;
        return;
    }
    if (both_write || !((now.how | earlier.how) & ATOMIC)) fail(race);
    for (u32 i = 0; i < suspect_count; i++)
        if (site_of_read(suspects + i) == site_of_read(&race)) return;
    if (suspect_count < MOST_SUSPECTS) suspects[suspect_count++] = race;
}

void finish_race_checks(void) {
    for (u32 i = 0; i < suspect_count; i++)
        if (checked_in_launch[site_of_read(suspects + i)] != launch_number) fail(suspects[i]);
}
