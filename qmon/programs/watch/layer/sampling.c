/* Timing a command costs about 10 us in NVIDIA's OpenCL and 2 us in CUDA, where launching it costs 5. So at a high
   rate, the layer alternates between timed stretches, each of several whole cycles, and longer stretches in
   which it only counts. Even then it times the first few commands of each kind, so that a rare one is never missed. */

#include "sampling.h"

#include <stdlib.h>
#include <string.h>

#include "api.h"
#include "places.h"

#ifndef HIGH_RATE_NS
#define HIGH_RATE_NS API_TRAITS.high_rate_ns
#endif

enum {
    TIMED_EVERY_NS = 500000, /* on average, while sampling */
    SLICE_NS = 50000000, /* rates are judged over this long */
    FIRST_STRETCH = 4096, /* commands */
    LEAST_STRETCH = 2048,
    CYCLES_IN_STRETCH = 6,
    LONGEST_CYCLE = 10000,
    ALWAYS_TIMED = 4, /* of each kind, in each counted stretch */
    MAX_KINDS = 8192,
    MAX_PROBES = 16,
};

/* Calls are of one kind if they share the function, the kernel, the flags and roughly the size. */
static struct kind {
    uint64_t key;
    int64_t calls, next_place; /* the count of calls at which the place is next looked up */
    int64_t last_command; /* the value of `commands` at its last call */
    int32_t stretch, timed; /* how many were timed in that counted stretch */
} kinds[MAX_KINDS];

static struct {
    int64_t commands, cycle; /* the cycle is the longest distance between two commands of one kind */
    int32_t counted_stretches;
    bool counts;
    int64_t timed; /* commands that have finished at a high rate, in this timed stretch or the last */
    int64_t since_ns; /* when that stretch began, or while counting, this slice */
    int64_t commands_before_slice, until_ns;
} state;

static struct kind *kind_of(const struct entry *call)
{
    uint64_t size_class = call->size > 0 ? 64 - __builtin_clzll(call->size) : 0;
    uint64_t key = (uint64_t)call->call << 48 | (uint64_t)call->kernel << 32 | (uint64_t)call->flags << 8 | size_class;
    uint64_t first = key * 0x9E3779B97F4A7C15u >> 40;
    for (int probe = 0; probe < MAX_PROBES; probe++) {
        struct kind *kind = &kinds[(first + probe) % MAX_KINDS];
        if (!kind->key)
            kind->key = key;
        if (kind->key == key)
            return kind;
    }
    return &kinds[first % MAX_KINDS];
}

/* The intervals grow by an eighth each time, so a million calls need about a hundred look-ups. */
static bool wants_place(struct kind *kind)
{
    if (kind->calls++ < kind->next_place)
        return false;
    kind->next_place = kind->calls + kind->calls / 8;
    return true;
}

static bool wants_timestamps(struct kind *kind)
{
    int64_t distance = ++state.commands - kind->last_command;
    if (kind->last_command && distance > state.cycle && distance <= LONGEST_CYCLE)
        state.cycle = distance;
    kind->last_command = state.commands;
    if (!state.counts)
        return true;
    if (kind->stretch != state.counted_stretches) {
        kind->stretch = state.counted_stretches;
        kind->timed = 0;
    }
    if (kind->timed == ALWAYS_TIMED)
        return false;
    kind->timed++;
    return true;
}

void begin_call(struct entry *call)
{
    lock(&tables);
    struct kind *kind = kind_of(call);
    call->place = wants_place(kind);
    if (call->flags & IS_COMMAND && !wants_timestamps(kind))
        call->flags |= IS_COUNTED;
    if (state.counts)
        call->flags |= IS_BETWEEN;
    unlock(&tables);
    call->call_start = now_ns();
    if (!(call->flags & IS_BETWEEN)) {
        int64_t asleep_us = asleep_before_ns(call->call_start) / 1000;
        call->asleep_us = asleep_us < INT32_MAX ? asleep_us : INT32_MAX;
    }
}

void end_call(struct entry *call)
{
    /* Reading the clock is a third of what a counted command costs, and only a blocking one's end tells anything. */
    bool is_brief = (call->flags & (IS_COUNTED | IS_BLOCKING)) == IS_COUNTED;
    call->call_end = is_brief ? call->call_start : now_ns();
    if (call->place)
        call->place = find_place();
    note_return(call->flags & IS_BETWEEN ? 0 : call->call_end);
}

static int64_t stretch_needed(void)
{
    int64_t least = state.counted_stretches ? LEAST_STRETCH : FIRST_STRETCH;
    return CYCLES_IN_STRETCH * state.cycle > least ? CYCLES_IN_STRETCH * state.cycle : least;
}

static void start_timing(int64_t time_ns)
{
    state.counts = false;
    state.timed = 0;
    state.since_ns = time_ns;
}

static void start_slice(int64_t time_ns)
{
    state.since_ns = time_ns;
    state.commands_before_slice = state.commands;
}

static void review_timing(int64_t time_ns, int finished)
{
    state.timed += finished;
    int64_t behind_ns = time_ns - state.since_ns - state.timed * HIGH_RATE_NS;
    if (behind_ns > SLICE_NS) {
        start_timing(time_ns);
    } else if (behind_ns <= 0 && state.timed >= stretch_needed() && !channel->times_all) {
        state.counts = true;
        state.counted_stretches++;
        state.until_ns = time_ns + state.timed * TIMED_EVERY_NS;
        start_slice(time_ns);
    }
}

static void review_counting(int64_t time_ns)
{
    int64_t slice_ns = time_ns - state.since_ns;
    bool has_slowed = 2 * (state.commands - state.commands_before_slice) * HIGH_RATE_NS < slice_ns;
    if (time_ns > state.until_ns || state.timed < stretch_needed() || (slice_ns > SLICE_NS && has_slowed))
        start_timing(time_ns);
    else if (slice_ns > SLICE_NS)
        start_slice(time_ns);
}

void review_sampling(int finished, int parts)
{
    state.commands_before_slice -= parts; /* `begin_call` never saw them */
    if (state.counts)
        review_counting(now_ns());
    else
        review_timing(now_ns(), finished + parts);
}

void forget_sampling(void)
{
    memset(kinds, 0, sizeof kinds);
    memset(&state, 0, sizeof state);
}
