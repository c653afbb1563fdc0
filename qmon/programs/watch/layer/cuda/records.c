#include "records.h"

#include <stdlib.h>
#include <string.h>

#include "../api.h"
#include "launches.h"

enum { BUFFER_BYTES = 1 << 16, FETCH_MS = 10, IDLE_FETCHES = 100, LONGEST_WAIT_MS = 200 };

/* What `top` calls a copy, by CUPTI's number for its direction, and a fill. */
static const char *const COMMAND_NAMES[] = {
    NULL,          "Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoA", "Memcpy AtoH", "Memcpy AtoA", "Memcpy AtoD",
    "Memcpy DtoA", "Memcpy DtoD", "Memcpy HtoH", "Memcpy PtoP", "Memcpy",      "Memset",
};

void name_calls(struct channel *opened)
{
    for (int at = 1; at <= FILL; at++)
        strcpy(opened->names[at], COMMAND_NAMES[at]);
}

int flags_of_copy(int direction)
{
    if (direction == HOST_TO_DEVICE || direction == HOST_TO_ARRAY)
        return IS_UPLOAD;
    return direction == DEVICE_TO_HOST || direction == ARRAY_TO_HOST ? IS_DOWNLOAD : 0;
}

static struct node kernel_node(const struct kernel_record *record)
{
    struct node node = {.start_ns = record->start, .end_ns = record->end, .stream = record->stream, .flags = IS_KERNEL};
    node.kernel = record->name ? number_name(record->name) : 0;
    node.groups = volume(record->grid);
    node.size = node.groups * volume(record->block);
    return node;
}

static struct node copy_node(const struct copy_record *record)
{
    struct node node = {.start_ns = record->start, .end_ns = record->end, .stream = record->stream, .kernel = FILL};
    node.size = record->bytes;
    node.groups = -1;
    if (record->kind == FILL_RECORD)
        return node;
    node.kernel = record->direction && record->direction < OTHER_COPY ? record->direction : OTHER_COPY;
    node.flags = flags_of_copy(node.kernel);
    if (node.flags && (node.flags == IS_UPLOAD ? record->source : record->destination) == PAGEABLE_MEMORY)
        node.flags |= IS_PAGEABLE;
    return node;
}

/* Returns false if the record is of another kind, or of a command that has not finished. */
static bool read_record(const void *record, struct node *node, uint32_t *correlation)
{
    const struct kernel_record *kernel = record;
    const struct peer_copy_record *peer = record;
    if (kernel->kind == KERNEL_RECORD) {
        *node = kernel_node(kernel);
        *correlation = kernel->correlation;
    } else if (kernel->kind == COPY_RECORD || kernel->kind == FILL_RECORD || kernel->kind == PEER_COPY_RECORD) {
        *node = copy_node(&peer->copy);
        *correlation = kernel->kind == PEER_COPY_RECORD ? peer->correlation : peer->copy.correlation;
    } else {
        return false;
    }
    return node->end_ns != 0;
}

void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

/* From CUPTI's clock, which is the wall clock, to the layer's. */
static int64_t clock_offset_ns(void)
{
    int64_t offset_ns = 0, narrowest_ns = INT64_MAX;
    for (int reading = 0; reading < 3; reading++) {
        uint64_t timestamp = 0;
        int64_t before_ns = now_ns();
        cuda.cuptiGetTimestamp(&timestamp);
        int64_t width_ns = now_ns() - before_ns;
        if (width_ns < narrowest_ns) {
            narrowest_ns = width_ns;
            offset_ns = before_ns + width_ns / 2 - (int64_t)timestamp;
        }
    }
    return offset_ns;
}

void take_buffer(handle context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)context, (void)stream, (void)size;
    int64_t offset_ns = clock_offset_ns();
    void *record = NULL;
    while (channel && !cuda.cuptiActivityGetNextRecord(buffer, used, &record)) {
        struct node node;
        uint32_t correlation;
        if (!read_record(record, &node, &correlation))
            continue;
        node.start_ns += offset_ns;
        node.end_ns += offset_ns;
        add_record(correlation, node);
    }
    free(buffer);
}

/* Fetching has a thread of its own: it lasts as long as a program's threads keep filling buffers, and the sweeper
   must go on meanwhile. Like the sweeper, the thread ends when it is idle. */
static mutex fetching = UNLOCKED;
static _Atomic bool fetcher_runs, has_stopped;
static _Thread_local bool fork_holds_fetching;

static void run_fetcher(void)
{
    for (int idle = 0; idle < IDLE_FETCHES && !has_stopped;) {
        sleep_ms(FETCH_MS);
        idle = awaits_records() ? 0 : idle + 1;
        lock(&fetching);
        if (!idle && !has_stopped)
            cuda.cuptiActivityFlushAll(0); /* this leaves a buffer that has an unfinished command for later */
        unlock(&fetching);
    }
    fetcher_runs = false;
}

/* A child would inherit the locks that a fetch holds. */
static void before_fork(void) { fork_holds_fetching = try_lock_for(&fetching, LONGEST_WAIT_MS); }

static void after_fork(void)
{
    if (fork_holds_fetching)
        unlock(&fetching);
}

static void guard_forks(void) { pthread_atfork(before_fork, after_fork, after_fork); }

static void fetch_the_rest(void)
{
    has_stopped = true;
    if (try_lock_for(&fetching, LONGEST_WAIT_MS)) {
        cuda.cuptiActivityFlushAll(FORCED_FLUSH);
        unlock(&fetching);
    }
    expect_no_more_records();
}

void collect_timestamps(bool is_last)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (is_last) {
        fetch_the_rest();
    } else if (awaits_records() && !atomic_exchange(&fetcher_runs, true)) {
        pthread_once(&once, guard_forks);
        if (!start_thread(run_fetcher))
            fetcher_runs = false;
    }
}
