/* The program's threads append their calls to an inbox. The layer's own thread, the sweeper, keeps each command
   until it has finished, reads its timestamps, and writes it to the channel. No thread ever waits for the reader.

   While the program calls at a high rate, the sweeper avoids contending for the driver's locks: it only reads
   timestamps, and leaves the events for the program's own thread to release. */

#include "channel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"
#include "places.h"
#include "sampling.h"

enum {
    INBOX_ENTRIES = 1 << 16,
    MAX_UNFINISHED = 1 << 18,
    SWEEP_MS = 2,
    IDLE_SWEEPS = 500, /* then the sweeper ends, so that it never keeps a process alive */
    OUT_OF_ORDER_CHECKS = 256, /* unfinished commands checked per queue and sweep */
    BUSY_CALLS = 16, /* the program counts as busy above this many calls between two sweeps */
    LONGEST_NAME = 32 * NAME_BYTES - 1,
    SAMPLED = 16, /* in a busy program, QUEUED and SUBMIT are read for one command in this many */
};

struct unfinished {
    struct entry entry;
    struct unfinished *next;
};

mutex tables = UNLOCKED;
struct channel *_Atomic channel;

static struct entry inboxes[2][INBOX_ENTRIES];
static int filling, inbox_count, lane_count;
static int16_t sorted_names[MAX_NAMES];
static int name_count, free_name = FIRST_FREE_NAME;
static bool sweeper_runs, stopped;
static _Atomic bool has_finished_events;

static mutex sweeping = UNLOCKED; /* guards what follows; take it before `tables` */
static struct unfinished *first[MAX_LANES], *last[MAX_LANES];
static int unfinished_count, finished_count, part_count;
static uint64_t finished_events[INBOX_ENTRIES]; /* events whose timestamps have been read */
static int64_t written, read_so_far;

static void write_entry(const struct entry *entry)
{
    if (written - read_so_far >= RING_ENTRIES)
        read_so_far = channel->read;
    if (written - read_so_far < RING_ENTRIES)
        channel->ring[written++ % RING_ENTRIES] = *entry;
    else if (!(entry->flags & IS_LINK))
        channel->dropped++;
}

void report_part(const struct entry *part)
{
    if (!(part->flags & IS_LINK)) {
        channel->seen++;
        part_count++;
    }
    write_entry(part);
}

static bool must_be_kept(const struct entry *entry)
{
    return entry->flags & IS_COMMAND && (entry->flags & IS_UNDESCRIBED || !(entry->flags & IS_COUNTED));
}

static void keep(const struct entry *entry)
{
    struct unfinished *kept = unfinished_count < MAX_UNFINISHED ? malloc(sizeof *kept) : NULL;
    if (!kept) {
        release_event(entry->event);
        channel->dropped++;
        return;
    }
    *kept = (struct unfinished){*entry, NULL};
    *(first[entry->lane] ? &last[entry->lane]->next : &first[entry->lane]) = kept;
    last[entry->lane] = kept;
    unfinished_count++;
}

static void release_finished(void)
{
    has_finished_events = false;
    while (finished_count)
        release_event(finished_events[--finished_count]);
}

/* Returns how many commands had finished. */
static int sweep_lane(int lane, bool busy)
{
    int checks = channel->lanes[lane].out_of_order ? OUT_OF_ORDER_CHECKS : 1, finished = 0;
    struct unfinished **link = &first[lane], *before = NULL, *one;
    while ((one = *link) && checks) {
        if (!read_timestamps(&one->entry, !busy || finished % SAMPLED == 0)) {
            checks--;
            before = one;
            link = &one->next;
            continue;
        }
        write_entry(&one->entry);
        if (finished_count == INBOX_ENTRIES)
            release_finished();
        finished_events[finished_count++] = one->entry.event;
        if (!(*link = one->next))
            last[lane] = before;
        free(one);
        unfinished_count--;
        finished++;
    }
    return finished;
}

/* Call this with `sweeping` held. Returns whether there was anything to do. */
static bool sweep(bool busy, bool is_last)
{
    collect_timestamps(is_last);
    lock(&tables);
    int64_t settled_ns = now_ns();
    struct entry *inbox = inboxes[filling];
    int count = inbox_count;
    filling = !filling;
    inbox_count = 0;
    unlock(&tables);

    for (int at = 0; at < count; at++)
        (must_be_kept(&inbox[at]) ? keep : write_entry)(&inbox[at]);
    int finished = 0;
    for (int lane = 0; lane < MAX_LANES; lane++) {
        if (first[lane])
            finished += sweep_lane(lane, busy);
        if (first[lane] && first[lane]->entry.call_start < settled_ns)
            settled_ns = first[lane]->entry.call_start;
    }
    if (!busy)
        release_finished();
    lock(&tables);
    review_sampling(finished, part_count);
    part_count = 0;
    unlock(&tables);
    channel->written = written;
    channel->settled_ns = settled_ns;
    return count || unfinished_count;
}

static void run_sweeper(void)
{
    int64_t seen = channel->seen;
    for (int idle = 0, keeps_running = true; keeps_running;) {
        sleep_ms(SWEEP_MS);
        int64_t before = seen;
        bool busy = (seen = channel->seen) - before > BUSY_CALLS;
        lock(&sweeping);
        idle = !stopped && sweep(busy, false) ? 0 : idle + 1;
        lock(&tables);
        keeps_running = sweeper_runs = !stopped && (idle < IDLE_SWEEPS || inbox_count);
        if (!keeps_running)
            channel->settled_ns = INT64_MAX;
        unlock(&tables);
        has_finished_events = finished_count > 0;
        unlock(&sweeping);
    }
}

bool report(struct entry *call, uint32_t wait_count, void *const *waits)
{
    if (call->flags & IS_BETWEEN)
        wait_count = 0;
    lock(&tables);
    bool open = channel && !stopped;
    bool has_lane = call->lane != NO_LANE || !(call->flags & IS_COMMAND);
    bool taken = open && has_lane && wait_count < (uint32_t)(INBOX_ENTRIES - inbox_count);
    if (open)
        channel->seen++;
    if (open && !taken)
        channel->dropped++;
    if (taken) {
        call->thread = thread_id();
        inboxes[filling][inbox_count++] = *call;
        for (uint32_t at = 0; at < wait_count; at++)
            inboxes[filling][inbox_count++] = new_link(call->call_start, (uintptr_t)waits[at]);
        if (!sweeper_runs) {
            channel->settled_ns = call->call_start;
            sweeper_runs = start_thread(run_sweeper);
        }
    }
    unlock(&tables);
    return taken;
}

/* The wait is bounded, since the caller may be a driver's callback that the sweeper is waiting for. */
static bool try_lock_sweeping(int timeout_ms) { return try_lock_for(&sweeping, timeout_ms); }

void sweep_now(void)
{
    if (channel && try_lock_sweeping(5)) {
        if (!stopped)
            sweep(false, false);
        unlock(&sweeping);
    }
}

void release_finished_events(void)
{
    if (has_finished_events && try_lock_sweeping(0)) {
        release_finished();
        unlock(&sweeping);
    }
}

void stop_reporting(void)
{
    if (drivers_have_shut_down())
        return;
    bool mine = channel && try_lock_sweeping(1000);
    if (mine && !stopped)
        sweep(false, true);
    lock(&tables);
    stopped = true;
    unlock(&tables);
    if (mine)
        unlock(&sweeping);
}

int claim_lane(const struct lane *wanted)
{
    for (int at = 0; at < lane_count; at++) {
        struct lane *lane = &channel->lanes[at];
        bool is_alike = lane->out_of_order == wanted->out_of_order && lane->role == wanted->role;
        if (!lane->in_use && lane->device == wanted->device && is_alike) {
            lane->in_use = true;
            return at;
        }
    }
    if (!channel || lane_count == MAX_LANES)
        return NO_LANE;
    channel->lanes[lane_count] = *wanted;
    return lane_count++;
}

static char *name_at(int number) { return (char *)channel->names + number * NAME_BYTES; }

/* Call this with `tables` held. `rank` is the name's place in `sorted_names`. */
static int add_name(const char *name, int rank)
{
    size_t length = strnlen(name, LONGEST_NAME);
    int number = free_name, slots = length / NAME_BYTES + 1;
    if (!channel || number + slots > MAX_NAMES)
        return 0;
    memcpy(name_at(number), name, length);
    free_name += slots;
    memmove(&sorted_names[rank + 1], &sorted_names[rank], (name_count++ - rank) * sizeof *sorted_names);
    return sorted_names[rank] = number;
}

int number_name(const char *name)
{
    lock(&tables);
    int low = 0, high = name_count, number = 0;
    while (low < high && !number) {
        int middle = (low + high) / 2;
        int order = strncmp(name, name_at(sorted_names[middle]), LONGEST_NAME);
        if (order < 0)
            high = middle;
        else if (order > 0)
            low = middle + 1;
        else
            number = sorted_names[middle];
    }
    if (!number)
        number = add_name(name, low);
    unlock(&tables);
    return number;
}

void note_setup(const char *call, int status)
{
    if (channel)
        return;
    char text[NAME_BYTES];
    snprintf(text, sizeof text, "%s %d", call, status);
    write_note("note", text);
}

static bool fork_holds_sweeping;

/* A sweep may hold a driver's lock, which a child would wait for at its exit. */
static void before_fork(void)
{
    bool holds = try_lock_sweeping(100);
    lock(&tables);
    fork_holds_sweeping = holds;
}

static void in_parent(void)
{
    if (fork_holds_sweeping)
        unlock(&sweeping);
    unlock(&tables);
}

/* The parent's channel and commands stay the parent's. A child that makes a queue gets a channel of its own. */
static void in_child(void)
{
    channel = NULL;
    sweeping = (mutex)UNLOCKED;
    sweeper_runs = false;
    inbox_count = unfinished_count = finished_count = 0;
    written = read_so_far = 0;
    memset(first, 0, sizeof first);
    lane_count = name_count = 0;
    free_name = FIRST_FREE_NAME;
    forget_places();
    forget_sampling();
    forget_channel();
    unlock(&tables);
}

void open_channel(void)
{
    static bool registered;
    struct channel *opened = channel || stopped ? NULL : map_new_file(sizeof *opened);
    if (!opened)
        return;
    name_calls(opened);
    opened->times_all = getenv("QMON_WATCH_TIME_ALL") != NULL;
    opened->settled_ns = INT64_MAX;
    opened->process = process_id();
    channel = opened;
    /* Registered after the driver's initialisation, so that the last sweep runs before its exit handlers. */
    if (!registered)
        on_fork_and_exit(before_fork, in_parent, in_child, stop_reporting);
    registered = true;
}
