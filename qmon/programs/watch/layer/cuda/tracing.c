#include "tracing.h"

#include "cupti.h"

enum { UNNEEDED_NS = 10000000, LONGEST_WAIT_MS = 100 };

static struct tracing {
    int records[4]; /* their kinds, up to a 0 */
    _Atomic bool is_on;
    _Atomic int users; /* calls under way */
    _Atomic int64_t needed_ns;
} tracings[] = {{.records = {KERNEL_RECORD}}, {.records = {COPY_RECORD, FILL_RECORD, PEER_COPY_RECORD}}};

enum { TRACINGS = sizeof tracings / sizeof *tracings };

static mutex switching = UNLOCKED;
static bool is_stopped;

static void for_each_kind(const struct tracing *tracing, int (*change)(int))
{
    for (const int *kind = tracing->records; *kind; kind++)
        change(*kind);
}

static void switch_on(struct tracing *tracing)
{
    /* The wait is bounded, since the thread that is switching may be waiting in the driver for this one. */
    if (!try_lock_for(&switching, LONGEST_WAIT_MS))
        return;
    if (!tracing->is_on && !is_stopped) {
        for_each_kind(tracing, cuda.cuptiActivityEnable);
        tracing->is_on = true;
    }
    unlock(&switching);
}

static void switch_off(struct tracing *tracing)
{
    if (!try_lock(&switching))
        return;
    /* A call that begins now either is seen among the users, or sees that it must switch on again. */
    bool was_on = atomic_exchange(&tracing->is_on, false);
    if (tracing->users)
        tracing->is_on = was_on;
    else if (was_on)
        for_each_kind(tracing, cuda.cuptiActivityDisable);
    unlock(&switching);
}

int start_tracing(void)
{
    is_stopped = false;
    for (int at = 0; at < TRACINGS; at++) {
        tracings[at].is_on = true;
        for (const int *kind = tracings[at].records; *kind; kind++) {
            int status = cuda.cuptiActivityEnable(*kind);
            if (status)
                return status;
        }
    }
    return 0;
}

void begin_tracing(int needed, int64_t time_ns)
{
    for (int at = 0; at < TRACINGS; at++) {
        struct tracing *tracing = &tracings[at];
        if (needed & 1 << at) {
            tracing->users++;
            tracing->needed_ns = time_ns;
            if (!tracing->is_on)
                switch_on(tracing);
        } else if (!needed && tracing->is_on && time_ns - tracing->needed_ns > UNNEEDED_NS) {
            switch_off(tracing);
        }
    }
}

void end_tracing(int needed)
{
    for (int at = 0; at < TRACINGS; at++)
        if (needed & 1 << at)
            tracings[at].users--;
}

void stop_tracing(void)
{
    bool holds = try_lock_for(&switching, LONGEST_WAIT_MS);
    is_stopped = true;
    for (int at = 0; at < TRACINGS; at++)
        if (atomic_exchange(&tracings[at].is_on, false))
            for_each_kind(&tracings[at], cuda.cuptiActivityDisable);
    if (holds)
        unlock(&switching);
}
