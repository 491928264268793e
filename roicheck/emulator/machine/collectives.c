/* What the lanes of a warp compute together. Each finds its result in its operands. */
#include "machine.h"

enum { UP, DOWN, BUTTERFLY, INDEX };
enum { ADD, MIN, MAX, AND, OR, XOR, SIGNED_MIN, SIGNED_MAX };

/* The operands are the value, the lane or offset, and the clamp with the segment's mask. */
static void shuffle(Thread *lanes, u32 members) {
    u32 values[32];
    EACH_LANE (lane, members) values[lane] = lanes[lane].operands[0];
    EACH_LANE (number, members) {
        Thread *t = lanes + number;
        int lane = number, by = t->operands[1] & 31, segment = t->operands[2] >> 8 & 31;
        int first = lane & segment, limit = first | (t->operands[2] & 31 & ~segment);
        int source = (int[]){lane - by, lane + by, lane ^ by, first | (by & ~segment)}[t->detail];
        bool is_in_range = t->detail == UP ? source >= limit : source <= limit;
        if (!is_in_range) source = lane;
        if (members >> source & 1) t->operands[0] = values[source];
        else {
            Fault read = {"inactive lane", access_by(t, t->site, 0), {.thread = source}, t->mask};
            t->operands[0] = 0x01010101u * filler_for(read);
        }
        t->operands[1] = is_in_range;
    }
}

/* The results are the lanes whose value is the same as this one's, and all the members. */
static void match(Thread *lanes, u32 members) {
    u32 same[32] = {0};
    EACH_LANE (lane, members)
        EACH_LANE (other, members)
            same[lane] |= (u32)(lanes[lane].operands[0] == lanes[other].operands[0]) << other;
    EACH_LANE (lane, members) lanes[lane].operands[0] = same[lane], lanes[lane].operands[1] = members;
}

/* The results are the lanes whose predicate holds, and all the members. */
static void vote(Thread *lanes, u32 members) {
    u32 ballot = 0;
    EACH_LANE (lane, members) ballot |= (u32)lanes[lane].operands[0] << lane;
    EACH_LANE (lane, members) lanes[lane].operands[0] = ballot, lanes[lane].operands[1] = members;
}

static u32 combined(u32 a, u32 b, u32 operation) {
    switch (operation) {
    case ADD: return a + b;
    case MIN: return a < b ? a : b;
    case MAX: return a > b ? a : b;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case SIGNED_MIN: return (int32_t)a < (int32_t)b ? a : b;
    default: return (int32_t)a > (int32_t)b ? a : b;
    }
}

static void reduce(Thread *lanes, u32 members) {
    const Thread *first = lanes + __builtin_ctz(members);
    u32 total = first->operands[0];
    EACH_LANE (lane, members & (members - 1))
        total = combined(total, lanes[lane].operands[0], first->detail);
    EACH_LANE (lane, members) lanes[lane].operands[0] = total;
}

static void sync_warp(Thread *lanes, u32 members) {}

#define COLLECTIVE(name) \
    EXPORT void ptx_##name(Thread *t, u32 mask, u32 detail, u32 site) { meet(t, name, mask, detail, site); }

COLLECTIVE(shuffle) COLLECTIVE(match) COLLECTIVE(vote) COLLECTIVE(reduce) COLLECTIVE(sync_warp)
