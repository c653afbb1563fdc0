/* The file through which one process reports its calls. ../channel.py reads it, and has the same layout. */
#pragma once

#include <stdatomic.h>

#include "opencl.h"
#include "system.h"

enum { MAX_LANES = 256, MAX_NAMES = 4096, NAME_BYTES = 128, RING_ENTRIES = 1 << 18, NO_LANE = -1 };

enum {
    IS_COMMAND = 1,
    IS_BLOCKING = 2,
    IS_PAGEABLE = 4,
    IS_LINK = 8, /* not a call: one event in the wait list of the call that began at `call_start` */
    IS_UNTIMED = 16, /* the command failed, or the driver gave no timestamps */
};

struct entry {
    int16_t call, kernel; /* indexes into `names`; kernel 0 means none */
    int16_t lane, flags;
    int64_t thread;
    int64_t call_start, call_end; /* on the host's clock */
    cl_ulong queued, submitted, start, end; /* on the device's clock; 0 where not read */
    int64_t size, groups; /* bytes; or a kernel's work items and work groups. -1 where unknown. */
    uint64_t event;
};

/* A slot that describes a queue. After the queue is released, another of the same kind may reuse it. */
struct lane {
    char device_name[NAME_BYTES];
    uint64_t device;
    int32_t compute_units;
    uint8_t out_of_order, is_cpu, shares_memory, in_use;
};

struct channel {
    _Atomic int64_t process; /* written last, so 0 until the rest is ready */
    _Atomic int64_t written; /* entries */
    _Atomic int64_t settled_ns; /* every call that had returned by then is written, or was dropped */
    _Alignas(64) _Atomic int64_t read; /* the only field that the reader writes */
    _Alignas(64) _Atomic int64_t seen; /* calls */
    _Atomic int64_t dropped;
    _Alignas(64) struct lane lanes[MAX_LANES];
    char names[MAX_NAMES][NAME_BYTES];
    struct entry ring[RING_ENTRIES];
};

_Static_assert(sizeof(struct entry) == 88 && sizeof(struct lane) == 144, "the reader counts on these sizes");

/* Guards all of the layer's tables. Never call the driver while holding it. */
extern mutex tables;

/* NULL until the program has made a queue, or if the file cannot be made. */
extern struct channel *_Atomic channel;

/* Call this with `tables` held. */
void open_channel(void);

/* Reports a call that has returned, with its wait list. A command's event is released once its timestamps have been
   read. Returns false if there was no room; the caller then still owns the event. */
bool report(struct entry *call, cl_uint wait_count, const handle *waits);

/* Reads the timestamps of finished commands and releases their events, without waiting for the sweeper. */
void sweep_now(void);

/* Releases the events that the sweeper has left for a busy program's own thread to release. */
void release_finished_events(void);

/* After this the layer makes no driver calls of its own, and only forwards the program's. */
void stop_reporting(void);
