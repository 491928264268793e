/* Loads, stores and asynchronous copies, each checked before it is made. */
#include "races.h"

/* A block that has polled this often, while nothing changed, will poll for ever. */
enum { MOST_IDLE_POLLS = 1 << 22 };

/* The first HOST_SLOTS are pinned and managed memory, which kernels reach by host addresses. */
EXPORT Region allocations[SLOTS];
u64 idle_polls;
static u32 noted_in_launch[SITES]; /* when each site last read what was never written */

static Region *host_region(u64 address) {
    for (Region *region = allocations; region < allocations + HOST_SLOTS; region++)
        if (region->bytes && address - region->start <= region->size) return region;
    return 0;
}

INLINE Region *region_at(u64 address) {
    u64 slot = address >> SLOT_BITS, window = (address >> WINDOW_BITS) - 1;
    if (slot - HOST_SLOTS < SLOTS - HOST_SLOTS) return allocations + slot;
    return window < launch->window_count ? launch->windows + window : host_region(address);
}

EXPORT u32 ptx_is_in(Thread *t, u64 address, u32 space) {
    const Region *region = region_at(address);
    return (region ? region->space : GLOBAL) == space;
}

static _Noreturn void refuse(Thread *t, u64 address, u32 size, u32 how, u32 site) {
    const Region *region = region_at(address);
    const char *kind = "misaligned";
    if (!region || !region->start) kind = "wild address";
    else if (how & SPACE && (how & SPACE) != region->space) kind = "wrong space";
    else if (!region->bytes) kind = "use after free";
    else if (address < region->start || address + size > region->start + region->size)
        kind = "out of bounds";
    fail((Fault){kind, access_by(t, site, how), .address = address, .size = size});
}

/* Find the region of a legal access, and its offset in that region's bytes. */
INLINE Region *locate(Thread *t, u64 address, u32 size, u32 how, u32 site, u64 *offset) {
    Region *region = region_at(address);
    if (UNLIKELY(!region || !region->bytes || (how & SPACE && (how & SPACE) != region->space)))
        refuse(t, address, size, how, site);
    u64 within = address - region->start;
    if (UNLIKELY(within >= region->size || size > region->size - within || address & (size - 1)))
        refuse(t, address, size, how, site);
    *offset = within + (u64)region->stride * t->index;
    return region;
}

void watch_written_regions(void) {
    for (u32 i = 0; i < launch->window_count; i++) watch(launch->windows + i);
    for (u32 i = 0; i < launch->written_count; i++) {
        Region *region = launch->written[i] >> 32 ? region_at(launch->written[i]) : 0;
        if (region && region->bytes) watch(region);
    }
}

void reset_windows(u32 thread_count) {
    for (Region *region = launch->windows; region < launch->windows + launch->window_count; region++)
        if (region->states) {
            u64 size = region->stride ? (u64)region->stride * thread_count : region->size;
            memset(region->bytes, POISON, size), memset(region->states, UNWRITTEN, size);
        }
}

/* A read of unwritten memory is no fault in itself. The first at each site is noted, and the caller
 * can run the kernel again with another filler, to see whether it reaches an output. */
static bool is_filled(u32 site) {
    return launch->filled_site == EVERY_SITE || launch->filled_site == (int32_t)site;
}

u8 filler_for(Fault read) {
    u32 *noted = noted_in_launch + read.access.site;
    if (*noted != launch_number && launch->unwritten_count < MOST_SUSPECTS)
        launch->unwritten[launch->unwritten_count++] = read;
    *noted = launch_number;
    return is_filled(read.access.site) ? launch->filler : POISON;
}

static const u8 *read_unwritten(Thread *t, const u8 *bytes, const u8 *states, Fault read) {
    static u8 filled[16];
    read.kind = memchr(states, IN_FLIGHT, read.size) ? "copy in flight" : "unwritten";
    u8 filler = filler_for(read);
    for (u32 i = 0; i < read.size; i++) {
        bool is_kept = states[i] == WRITTEN || (states[i] == UNWRITTEN && filler == POISON);
        filled[i] = is_kept ? bytes[i] : filler;
    }
    return filled;
}

/* A replica that loads what another has already stored does harm only if its value is used. */
static const u8 *read_late(const u8 *bytes) {
    static u8 filled[16];
    u8 filler = filler_for(late_replica);
    late_replica.kind = 0;
    return filler == POISON ? bytes : memset(filled, filler, sizeof filled);
}

/* A thread that finds a flag or a lock as it was lets the others run. */
static void poll(Thread *t, u64 address, u32 how, u32 site) {
    bool is_repeated = t->polled == address;
    t->polled = address;
    if (is_repeated && ++idle_polls > MOST_IDLE_POLLS)
        fail((Fault){"endless wait", access_by(t, site, how), .address = address});
    if (is_repeated || !(how & ATOMIC)) take_turns(t);
}

INLINE Wide number_at(const u8 *bytes, u32 size) {
    u64 low = 0, high = 0;
    memcpy(&low, bytes, size < 8 ? size : 8), memcpy(&high, bytes + 8, size < 8 ? 0 : size - 8);
    return (Wide)high << 64 | low;
}

INLINE const u8 *checked_load(Thread *t, u64 address, u32 size, u32 how, u32 site) {
    if (UNLIKELY(how & STRONG)) {
        if (!(how & ATOMIC)) poll(t, address, how, site);
        if (!(how & BLIND)) ticks.acquired = ticks.now;
    }
    u64 offset;
    Region *region = locate(t, address, size, how, site, &offset);
    if (UNLIKELY(!launch->written)) watch(region);
    /* An atomic's order is checked once, by its store. */
    if (!(how & ATOMIC)) check_order(t, region, address, size, how, site, 0);
    if (UNLIKELY(late_replica.kind)) return read_late(region->bytes + offset);
    if (region->states && UNLIKELY(number_at(region->states + offset, size))) {
        Fault read = {0, access_by(t, site, how), .address = address, .size = size};
        return read_unwritten(t, region->bytes + offset, region->states + offset, read);
    }
    return region->bytes + offset;
}

INLINE Region *checked_store(Thread *t, u64 address, u32 size, u32 how, u32 site, const u8 *value) {
    /* Taking turns before each volatile access keeps a warp in step, as old kernels expect. */
    if (UNLIKELY((how & (STRONG | ATOMIC)) == STRONG)) take_turns(t), note_flag();
    u64 offset;
    Region *region = locate(t, address, size, how |= WRITE, site, &offset);
    u8 *bytes = region->bytes + offset, *states = region->states ? region->states + offset : 0;
    Wide changes = number_at(bytes, size) ^ number_at(value, size);
    if (states) {
        changes |= number_at(states, size) & (Wide)-1 / 0xFF * UNWRITTEN;
        memset(states, WRITTEN, size);
    }
    if (UNLIKELY(!region->next_watched)) watch(region);
    check_order(t, region, address, size, how, site, changes);
    memcpy(bytes, value, size);
    if (changes && region->space != LOCAL) idle_polls = 0;
    else if (UNLIKELY(how & ATOMIC)) poll(t, address, how, site);
    return region;
}

/* Most loads are legal, plain, and from an allocation that nothing writes. */
INLINE const u8 *quick_load(u64 address, u32 size, u32 how, u32 site) {
    const Region *region = allocations + (address >> SLOT_BITS) % SLOTS;
    u64 within = address - region->start;
    bool is_plain = !(how & ~GLOBAL) && launch->written && !region->next_watched && region->bytes;
    if (!is_plain || within >= region->size || size > region->size - within) return 0;
    if (address & (size - 1)) return 0;
    if (!region->states || !number_at(region->states + within, size)) return region->bytes + within;
    bool is_noted = noted_in_launch[site] == launch_number && launch->filled_site == NO_SITE;
    return is_noted ? region->bytes + within : 0;
}

#define ACCESSES(size)                                                                          \
    __attribute__((noinline)) static const u8 *load##size(Thread *t, u64 address, u32 how,      \
                                                          u32 site) {                           \
        return checked_load(t, address, size, how, site);                                       \
    }                                                                                           \
    EXPORT const u8 *ptx_load##size(Thread *t, u64 address, u32 how, u32 site) {                \
        return quick_load(address, size, how, site) ?: load##size(t, address, how, site);       \
    }                                                                                           \
    EXPORT void ptx_store##size(Thread *t, u64 address, u32 how, u32 site, u64 low, u64 high) { \
        checked_store(t, address, size, how, site, (const u8 *)(u64[]){low, high});             \
    }
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)

u64 load(Thread *t, u64 address, u32 size, u32 how, u32 site) {
    u64 value = 0;
    memcpy(&value, checked_load(t, address, size, how, site), size);
    return value;
}

void store(Thread *t, u64 address, u32 size, u32 how, u32 site, u64 value) {
    checked_store(t, address, size, how, site, (const u8 *)&value);
}

EXPORT void ptx_require_alignment(Thread *t, u64 address, u32 size, u32 how, u32 site) {
    if (address & (size - 1))
        fail((Fault){"misaligned", access_by(t, site, how), .address = address, .size = size});
}

/* cp.async writes at once, but its bytes count as unwritten until the thread has waited. */
EXPORT void ptx_copy_async(Thread *t, u64 target, u64 source, u32 size, u32 valid, u32 site) {
    u8 value[16] = {0};
    if (valid) ptx_require_alignment(t, source, size, GLOBAL, site);
    if (valid >= size) memcpy(value, checked_load(t, source, size, GLOBAL, site), size);
    else
        for (u32 i = 0; i < valid; i++) value[i] = load(t, source + i, 1, GLOBAL, site);
    Region *region = checked_store(t, target, size, SHARED, site, value);
    u8 *states = memset(region->states + (target - region->start), IN_FLIGHT, size);
    if (t->copy_count == t->copy_room)
        t->copies = realloc(t->copies, (t->copy_room = 2 * t->copy_room + 16) * sizeof(Copy));
    if (!t->copies) fail((Fault){"out of memory"});
    t->copies[t->copy_count++] = (Copy){states, region, target, size, site, t->copy_group};
}

EXPORT void ptx_commit_copies(Thread *t) { t->copy_group++; }

/* A copy may land as late as the wait, so other threads need a barrier after that. */
static void land(Thread *t, Copy copy) {
    memset(copy.states, WRITTEN, copy.size);
    if (!copy.region->next_watched) return;
    u64 first = first_element(copy.region, copy.address, copy.size);
    for (u32 i = 0; i < copy.size >> copy.region->element_bits; i++)
        remember(copy.region, LAST_WRITE, first + i, (Stamp){ticks.now, copy.site, t->index, WRITE});
}

EXPORT void ptx_wait_for_copies(Thread *t, u32 groups_left) {
    u32 landed = 0;
    while (landed < t->copy_count && t->copies[landed].group + groups_left < t->copy_group)
        land(t, t->copies[landed++]);
    if (landed) memmove(t->copies, t->copies + landed, (t->copy_count -= landed) * sizeof(Copy));
}
