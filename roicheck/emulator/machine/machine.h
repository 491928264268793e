/* The machine that translated kernels run on. Python mirrors these structs in __init__.py.
 *
 * A device address is not a host address. Each allocation lies in the middle of its own 2^40
 * bytes, and each shared or local variable in the middle of its own 2^20 bytes below 2^32. So a
 * stray access never lands in a neighbour, and the host crashes if it follows a device pointer.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 Wide;

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define EACH_LANE(lane, mask) \
    for (u32 rest = (mask), lane; rest && (lane = __builtin_ctz(rest), 1); rest &= rest - 1)

enum { SLOT_BITS = 40, SLOTS = 1 << 20, HOST_SLOTS = 256, WINDOW_BITS = 20 };
enum { MOST_THREADS = 1024, MOST_OPERANDS = 32, MOST_SUSPECTS = 64, POISON = 0xFF };
enum { SITES = 1 << 18, NO_SITE = -1, EVERY_SITE = -2 };

/* The `how` of an access is a sum of these flags and its space. */
enum {
    WRITE = 1,
    STRONG = 2, /* volatile or atomic: two strong accesses do not race */
    ATOMIC = 4,
    REDUNDANT = 8,    /* several threads of a warp have written this same value */
    CONDITIONAL = 16, /* an atomic that compares first, such as cas and max */
    BLIND = 32,       /* an atomic whose result is not used, so that nothing can wait for it */
};
enum { GENERIC = 0, GLOBAL = 1 << 8, SHARED = 2 << 8, LOCAL = 3 << 8, SPACE = 3 << 8 };

enum { WRITTEN, UNWRITTEN, IN_FLIGHT };    /* the state of a byte */
enum { NO_RACES, READ_RACES, ALL_RACES };  /* READ_RACES lets global writes race with each other */
enum { F16, BF16, TF32, F32, F64, S32, S8, U8, S4, U4 };

/* A Stamp says who touched an element, and when. A site numbers a line of the source. */
typedef struct {
    u32 tick;
    u32 site : 18, thread : 10, how : 4;
} Stamp;

enum { LAST_WRITE, LAST_READ, OTHER_READ, LAST_ATOMIC, OTHER_ATOMIC, HISTORIES };

/* A Region is an allocation, or a shared or local variable. */
typedef struct {
    u8 *bytes;  /* null once it is freed */
    u8 *states; /* one for each byte, or null if all are written */
    u64 start, size;
    u32 space;
    u32 stride;   /* from one thread's copy of a local variable to the next */
    u32 element_bits;
    Stamp *history[HISTORIES]; /* a stamp for each element, kept until the launch ends */
    void *next_watched;        /* null unless this launch may write it, and so race on it */
} Region;

typedef struct {
    u64 block;
    u32 thread, site, how;
} Access;

typedef struct {
    const char *kind;
    Access access, other;
    u64 address;
    u32 size;
} Fault;

typedef void *Context[5]; /* for __builtin_setjmp */
typedef struct Thread Thread;
typedef struct Warp Warp;
typedef void Collective(Thread *lanes, u32 members);

typedef struct {
    u8 *states;
    Region *region;
    u64 address;
    u32 size, site, group;
} Copy;

struct Thread {
    u64 operands[MOST_OPERANDS]; /* a collective's operands, then its results; kernels use them */
    u64 barriers_behind; /* a bit for each barrier that the thread is past; kernels set it */
    u32 index, position[3];
    Warp *warp;
    u32 site, mask, detail; /* of the collective or the barrier at which it waits */
    Collective *collective;
    u32 synced_with[32]; /* for each lane, the tick before which its accesses are ordered */
    u64 polled;          /* the address of its last strong read */
    Copy *copies;        /* asynchronous copies that the thread has not waited for */
    u32 copy_count, copy_room, copy_group;
    Context start, stopped, *resume;
};

struct Warp {
    Thread *lanes;
    u32 alive, ready, meeting; /* masks of lanes */
    u32 synced, released;      /* the ticks of its last full sync, and of its last fence */
};

typedef struct {
    void (*code)(Thread *, const u8 *parameters, const u64 *symbols);
    const u8 *parameters;
    const u64 *symbols;
    const u64 *written; /* addresses that the kernel may write through; null for any */
    Region *windows;
    u32 written_count, window_count, grid[3], block[3], dynamic_bytes, races;
    u32 reverses_blocks, reverses_threads; /* true to run from the last to the first */
    u32 has_replicas; /* true if several threads may hold one value of the source, as in Triton */
    int32_t filled_site; /* unwritten reads here get `filler` */
    u32 filler, unwritten_count;
    Fault fault, unwritten[MOST_SUSPECTS];
} Launch;

/* scheduler.c */
extern Launch *launch;
extern u32 launch_number;
extern u64 block_number;
_Noreturn void fail(Fault fault);
void take_turns(Thread *t);
void meet(Thread *t, Collective *collective, u32 mask, u32 detail, u32 site);

INLINE Access access_by(const Thread *t, u32 site, u32 how) {
    return (Access){block_number, t->index, site, how};
}

/* memory.c */
extern u64 idle_polls;
void watch_written_regions(void);
void reset_windows(u32 thread_count);
u64 load(Thread *t, u64 address, u32 size, u32 how, u32 site);
void store(Thread *t, u64 address, u32 size, u32 how, u32 site, u64 value);
EXPORT const u8 *ptx_load16(Thread *t, u64 address, u32 how, u32 site);
u8 filler_for(Fault unwritten_read);

/* arithmetic.c */
EXPORT double ptx_widen(u32 bits, u32 format);
EXPORT u32 ptx_narrow(double x, u32 format, u32 rounding);
