/* The file through which one process reports its calls. ../channel.py reads it, and has the same layout. */
#pragma once

#include <stdatomic.h>

#include "system.h"

enum { MAX_LANES = 256, RING_ENTRIES = 1 << 18, NO_LANE = -1 };
enum { MAX_NAMES = 16384, FIRST_FREE_NAME = 160, NAME_BYTES = 128, MAX_PLACES = 1024, PLACE_BYTES = 512 };

enum {
    IS_COMMAND = 1 << 0,
    IS_BLOCKING = 1 << 1,
    IS_PAGEABLE = 1 << 2,
    IS_LINK = 1 << 3, /* not a call: one event in the wait list of the call that began at `call_start` */
    IS_UNTIMED = 1 << 4, /* the command failed, or the driver gave no timestamps */
    IS_KERNEL = 1 << 5,
    IS_UPLOAD = 1 << 6,
    IS_DOWNLOAD = 1 << 7,
    IS_BETWEEN = 1 << 8, /* made between two timed stretches; see sampling.c */
    IS_COUNTED = 1 << 9, /* a command whose timestamps were not asked for */
    IS_UNSEEN = 1 << 10, /* the call gave the device work that the layer cannot time */
    MAKES_GATE = 1 << 11, /* `event` is one that the host will set */
    OPENS_GATE = 1 << 12,
    IS_UNDESCRIBED = 1 << 13, /* `read_timestamps` tells what the command did, so it is kept even if only counted */
};

struct entry {
    int16_t call, kernel; /* indexes into `names`; kernel 0 means none */
    int16_t lane, flags;
    int32_t place; /* an index into `places`; 0 where not looked up */
    int32_t asleep_us; /* how long the thread slept since its previous call */
    int64_t thread;
    int64_t call_start, call_end; /* on the host's clock */
    uint64_t queued, submitted, start, end; /* on the device's clock; 0 where not read */
    int64_t size, groups; /* bytes; or a kernel's work items and work groups. -1 where unknown. */
    uint64_t event;
};

static inline struct entry new_link(int64_t call_start, uint64_t event)
{
    return (struct entry){.flags = IS_LINK, .call_start = call_start, .event = event};
}

static inline struct entry new_call(int call, int lane, int flags)
{
    return (struct entry){.call = call, .lane = lane, .flags = flags, .size = -1, .groups = -1};
}

enum role { QUEUE, STREAM, DEFAULT_STREAM, GRAPH_BRANCH };

/* A slot that describes a queue or a stream. After that is released, another of the same kind may reuse it. */
struct lane {
    char device_name[NAME_BYTES];
    uint64_t device;
    int16_t compute_units;
    uint8_t role;
    uint8_t uses_host_clock; /* for its timestamps */
    uint8_t out_of_order, is_cpu, shares_memory, in_use;
};

struct channel {
    _Atomic int64_t process; /* written last, so 0 until the rest is ready */
    _Atomic int64_t written; /* entries */
    _Atomic int64_t settled_ns; /* every call that had returned by then is written, or was dropped */
    int64_t times_all; /* the user has turned sampling off */
    _Alignas(64) _Atomic int64_t read; /* the only field that the reader writes */
    _Alignas(64) _Atomic int64_t seen; /* calls */
    _Atomic int64_t dropped;
    _Alignas(64) struct lane lanes[MAX_LANES];
    char names[MAX_NAMES][NAME_BYTES];
    char places[MAX_PLACES][PLACE_BYTES];
    struct entry ring[RING_ENTRIES];
};

_Static_assert(sizeof(struct entry) == 96 && sizeof(struct lane) == 144, "the reader counts on these sizes");

/* Guards all of the layer's tables. Never call the driver while holding it. */
extern mutex tables;

/* NULL until the program has made a queue or compiled a kernel, or if the file cannot be made. */
extern struct channel *_Atomic channel;

/* Call this with `tables` held. */
void open_channel(void);

/* Call this with `tables` held. Returns NO_LANE if all are in use. */
int claim_lane(const struct lane *wanted);

/* The index of a name in the channel, or 0 once the table is full. A long name runs on through further slots. */
int number_name(const char *name);

/* Until there is a channel, leaves the outcome of the latest step of the program's set-up for the reader. */
void note_setup(const char *call, int status);

/* Reports a call that has returned, with its wait list. A timed command's event is released once its timestamps have
   been read. Returns false if there was no room; the caller then still owns the event. */
bool report(struct entry *call, uint32_t wait_count, void *const *waits);

/* For `read_timestamps`, where one call made several commands: writes one of the others, or a link of any of them. */
void report_part(const struct entry *part);

/* Reads the timestamps of finished commands and releases their events, without waiting for the sweeper. */
void sweep_now(void);

/* Releases the events that the sweeper has left for a busy program's own thread to release. */
void release_finished_events(void);

/* After this the layer makes no driver calls of its own, and only forwards the program's. */
void stop_reporting(void);
