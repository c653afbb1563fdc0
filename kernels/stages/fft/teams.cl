// On a GPU, a team of TEAM work-items holds each line in registers. A step of some radix takes them a few turns.
#define TURNS_OF(radix) ((POINTS / (radix) + TEAM - 1) / TEAM)
#define HAS_BUTTERFLY(member, turn, radix) \
    (((turn) + 1) * TEAM <= POINTS / (radix) || (member) + (turn) * TEAM < POINTS / (radix))
#define BUTTERFLY_OF(member, turn, radix) (HAS_BUTTERFLY(member, turn, radix) ? (member) + (turn) * TEAM : 0)
// Neighbouring work-items go across `width` lines before they go along them, whichever makes accesses consecutive.
#define SLOT_OF(item, width) ((item) % (width) + (item) / ((width) * TEAM) * (width))
#define MEMBER_OF(item, width) ((item) / (width) % TEAM)
// A gap after each butterfly of the first step spreads its strided writes over the banks of local memory.
#define PADDED(index) ((index) + (FIRST_RADIX % 2 ? 0 : (index) / FIRST_RADIX))
