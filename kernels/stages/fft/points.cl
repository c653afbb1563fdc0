// What the FFT's kernels share. A `point` is a complex value, or on a CPU one from each of eight transforms. Its low
// half is real, and its high half imaginary.
#if IS_CPU
typedef float16 point;
typedef float8 half_point;
#define EIGHT(a) (float8)((a)[0], (a)[1], (a)[2], (a)[3], (a)[4], (a)[5], (a)[6], (a)[7])
#else
typedef float2 point;
typedef float half_point;
#endif

INLINE point quarter_turned(point a) { return (point)(a.hi, -a.lo); }

INLINE point turned(point a, float2 by) {
    return (point)(mad(a.lo, (half_point)(by.x), a.hi * -by.y), mad(a.lo, (half_point)(by.y), a.hi * by.x));
}

INLINE void butterfly_2(point *v) {
    const point difference = v[0] - v[1];
    v[0] += v[1];
    v[1] = difference;
}

#define FOLDED(k, power, mirror) (((power) + (mirror)) * ((k) - 1 < LAST_DOUBLED ? 1.0f : 0.5f))

// One pass of Stockham's algorithm joins POINTS transforms of DONE points each. It has EACH lines of POINTS points
// for each row. A work-group has LINES slots. They hold APART different lines, each for SHARED of the SEGMENTS rows
// whose results are summed. PARTS work-groups share those rows, over TURNS turns. If nothing is summed, SEGMENTS is 1.
#define EACH (LENGTH / POINTS)
#define LINES (APART * SHARED)
#define GROUPS ((ALL_LINES + APART - 1) / APART)
#define OWN_PART ((uint)get_group_id(0) / GROUPS)
#define WANTED_LINE(slot) ((uint)get_group_id(0) % GROUPS * APART + (slot) % APART)
#define WANTED_SEGMENT(slot, turn) (((turn) * PARTS + OWN_PART) * SHARED + (slot) / APART)
#define HAS_LINE(slot) (ALL_LINES % APART == 0 || WANTED_LINE(slot) < ALL_LINES)
#define HAS_SEGMENT(slot, turn) (SEGMENTS == TURNS * PARTS * SHARED || WANTED_SEGMENT(slot, turn) < SEGMENTS)
#define LINE(slot) (HAS_LINE(slot) ? WANTED_LINE(slot) : ALL_LINES - 1)
#define SEGMENT(slot, turn) (HAS_SEGMENT(slot, turn) ? WANTED_SEGMENT(slot, turn) : SEGMENTS - 1)
// If the input has CHANNELS interleaved channels, then neighbouring lines take neighbouring channels.
#define PLANE(slot) (LINE(slot) / EACH % CHANNELS * (ALL_LINES / EACH / CHANNELS) + LINE(slot) / EACH / CHANNELS)
#define LINE_ROW(slot, turn) (PLANE(slot) * SEGMENTS + SEGMENT(slot, turn))
#define OFFSET(slot) (LINE(slot) % EACH)
// The column of a line's first result. The others follow DONE apart.
#define FIRST_BIN(slot) (OFFSET(slot) / DONE * POINTS * DONE + OFFSET(slot) % DONE)
#define IS_KEPT(column) (OUT_LENGTH >= LENGTH || (uint)(column) < OUT_LENGTH)

// Adds up the SHAREs of a work-group's slots. With FOLDS, they are the power of pairs of real rows.
#define OWN_BINS (EACH > 1 ? POINTS : OUT_LENGTH)
#define STORE_SUMS(first, stride) \
    for (uint index = (first); index < APART * OWN_BINS; index += (stride)) { \
        const uint own = EACH > 1 ? index % APART : index / OWN_BINS, k = EACH > 1 ? index / APART : index % OWN_BINS; \
        const uint column = FIRST_BIN(own) + k * DONE; \
        float sum = 0.0f, mirror = 0.0f; \
        for (uint other = own; other < own + LINES; other += APART) { \
            sum += SHARE(other, k); \
            mirror += SHARE(other, k ? POINTS - k : 0); \
        } \
        if (HAS_LINE(own) && IS_KEPT(column)) \
            output[record * SIZE + (PLANE(own) * PARTS + OWN_PART) * OUT_LENGTH + column] = \
                (FOLDS ? FOLDED(k, sum, mirror) : sum) / DIVISOR; \
    }
