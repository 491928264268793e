/* Tensor cores: mma, wmma, ldmatrix and movmatrix.
 *
 * A matrix is spread over a warp in tiles of eight lines. In each tile, four lanes share a line,
 * and a lane holds one run of consecutive elements. Lines are rows, except in B, where they are
 * columns. PTX fixes this layout for mma, and leaves it open for wmma, which uses it too.
 */
#include <math.h>

#include "races.h"

enum { A, B, C, D };
enum { MOST_LINES = 32, MOST_LENGTH = 64 };

/* A fragment's description arrives packed in 32 bits. */
typedef union {
    u32 packed;
    struct {
        u8 role, format, lines, length;
    };
} Fragment;

typedef struct {
    u32 line, position;
} Place;

typedef double Matrix[MOST_LINES][MOST_LENGTH];

INLINE u32 bits_of(Fragment f) {
    return (u8[]){[F16] = 16, 16, 32, 32, 64, 32, 8, 8, 4, 4}[f.format];
}

INLINE u32 per_register(Fragment f) { return bits_of(f) == 64 ? 1 : 32 / bits_of(f); }

INLINE u32 element_count(Fragment f) { return f.lines * f.length / 32; }

INLINE Place place_of(Fragment f, u32 lane, u32 element) {
    u32 run = f.role >= C ? 2 : per_register(f), tile = element / run;
    u32 down = f.lines / 8, across = f.length / (4 * run);
    u32 line = f.role == B ? tile / across : tile % down;
    u32 start = f.role == B ? tile % across : tile / down;
    return (Place){8 * line + lane / 4, (4 * start + lane % 4) * run + element % run};
}

INLINE u64 element_in(Fragment f, const u64 *registers, u32 element) {
    u64 word = registers[element / per_register(f)] >> element % per_register(f) * bits_of(f);
    return word & UINT64_MAX >> (64 - bits_of(f));
}

INLINE void set_element(Fragment f, u64 *registers, u32 element, u64 bits) {
    u64 *word = registers + element / per_register(f);
    u32 shift = element % per_register(f) * bits_of(f);
    *word = (shift ? *word : 0) | bits << shift;
}

static double decoded(u64 bits, u32 format) {
    switch (format) {
    case F64: return (union { u64 bits; double value; }){bits}.value;
    case S32: return (int32_t)bits;
    case S8: return (int8_t)bits;
    case S4: return (int8_t)(bits << 4) / 16;
    case U8: case U4: return bits;
    default: return ptx_widen(bits, format);
    }
}

static u64 encoded(double value, u32 format, bool saturates) {
    if (format == F64) return (union { double value; u64 bits; }){value}.bits;
    if (format != S32) return ptx_narrow(value, format, 0);
    return (u32)(int64_t)(saturates ? fmin(fmax(value, INT32_MIN), INT32_MAX) : value);
}

static void require_whole_warp(const Thread *lanes, u32 members) {
    const Thread *t = lanes + __builtin_ctz(members);
    if (members != UINT32_MAX)
        fail((Fault){"partial warp", access_by(t, t->site, 0), .address = members});
}

static void arrive(Thread *lanes, u32 members) { require_whole_warp(lanes, members); }

/* The first four operands describe A, B, C and D. Eight registers for each of A, B and C follow. */
static void multiply(Thread *lanes, u32 members) {
    static Matrix matrices[3];
    require_whole_warp(lanes, members);
    Fragment a = {lanes->operands[A]}, d = {lanes->operands[D]};
    for (u32 role = A; role <= C; role++) {
        Fragment f = {lanes->operands[role]};
        for (u32 element = 0; element < element_count(f); element++)
            for (u32 lane = 0; lane < 32; lane++) {
                Place at = place_of(f, lane, element);
                u64 bits = element_in(f, lanes[lane].operands + 4 + 8 * role, element);
                matrices[role][at.line][at.position] = decoded(bits, f.format);
            }
    }
    for (u32 element = 0; element < element_count(d); element++)
        for (u32 lane = 0; lane < 32; lane++) {
            Place at = place_of(d, lane, element);
            const double *row = matrices[A][at.line], *column = matrices[B][at.position];
            /* The sum is rounded once, which is more exact than a tensor core. */
            double sum = matrices[C][at.line][at.position];
            for (u32 k = 0; k < a.length; k++)
                sum = d.format == F64 ? fma(row[k], column[k], sum) : sum + row[k] * column[k];
            set_element(d, lanes[lane].operands, element, encoded(sum, d.format, lanes->detail));
        }
}

EXPORT void ptx_multiply(Thread *t, u32 mask, u32 saturates, u32 site) {
    meet(t, multiply, mask, saturates, site);
}

/* wmma.load and wmma.store. `stride` counts elements, from one line to the next unless the lines
 * lie across the memory. A register beyond the fragment's own elements repeats them. */
EXPORT void ptx_move_fragment(Thread *t, u64 address, u32 stride, u32 packed, u32 registers,
                              u32 is_across, u32 how, u32 site) {
    Fragment f = {packed};
    u32 size = bits_of(f) / 8;
    meet(t, arrive, UINT32_MAX, 0, site);
    u64 unaligned = address & 15 ? address : address + (u64)stride * size;
    if (unaligned & 15)
        fail((Fault){"misaligned", access_by(t, site, how), .address = unaligned, .size = 16});
    for (u32 element = 0; element < registers * per_register(f); element++) {
        Place at = place_of(f, t->index % 32, element % element_count(f));
        u64 major = is_across ? at.position : at.line, minor = is_across ? at.line : at.position;
        u64 place = address + (major * stride + minor) * size;
        if (how & WRITE) store(t, place, size, how, site, element_in(f, t->operands, element));
        else set_element(f, t->operands, element, load(t, place, size, how, site));
    }
    meet(t, arrive, UINT32_MAX, 0, site);
}

/* Give each lane two elements of a row of an 8x8 matrix, or of a column. */
static void spread(Thread *lanes, u32 operand, u16 matrix[8][8], bool is_transposed) {
    for (u32 lane = 0; lane < 32; lane++) {
        u32 line = lane / 4, at = lane % 4 * 2;
        u32 low = is_transposed ? matrix[at][line] : matrix[line][at];
        u32 high = is_transposed ? matrix[at + 1][line] : matrix[line][at + 1];
        lanes[lane].operands[operand] = low | high << 16;
    }
}

/* Each of the first lanes gives the address of a row. The detail is twice the number of
 * matrices, and one more if they are transposed. */
static void load_matrices(Thread *lanes, u32 members) {
    require_whole_warp(lanes, members);
    u16 matrices[4][8][8];
    u32 count = lanes->detail / 2;
    for (u32 row = 0; row < 8 * count; row++) {
        Thread *t = lanes + row;
        memcpy(matrices[row / 8][row % 8], ptx_load16(t, t->operands[0], SHARED, t->site), 16);
    }
    for (u32 i = 0; i < count; i++) spread(lanes, i, matrices[i], lanes->detail % 2);
    note_warp_sync(lanes->warp, members); /* no lane goes on before every row has been read */
}

EXPORT void ptx_load_matrices(Thread *t, u32 mask, u32 detail, u32 site) {
    meet(t, load_matrices, mask, detail, site);
}

static void transpose(Thread *lanes, u32 members) {
    require_whole_warp(lanes, members);
    u16 matrix[8][8];
    for (u32 lane = 0; lane < 32; lane++)
        memcpy(&matrix[lane / 4][lane % 4 * 2], lanes[lane].operands, 4);
    spread(lanes, 0, matrix, true);
}

EXPORT void ptx_transpose(Thread *t, u32 mask, u32 detail, u32 site) {
    meet(t, transpose, mask, detail, site);
}
