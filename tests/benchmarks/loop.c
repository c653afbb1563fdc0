/* The bare loop of bare.py in C. It is handed the OpenCL functions and objects, so it needs no headers of theirs. */
#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum { COMMANDS = 3, FIRST_STAMP = 0x1280, MOST_BUFFERS = 1024 };

typedef int (*copy_call)(void *, void *, unsigned, size_t, size_t, void *, unsigned, void *, void **);

struct calls {
    copy_call write;
    int (*launch)(void *, void *, unsigned, size_t *, size_t *, size_t *, unsigned, void *, void **);
    copy_call read;
    int (*flush)(void *);
    int (*wait)(unsigned, void **);
    int (*stamp)(void *, unsigned, size_t, void *, size_t *);
    int (*release)(void *);
};

struct chain {
    void *queue, *samples, *kernel, *spectra, *data;
    size_t data_bytes;
    void *result;
    size_t result_bytes, dimensions, whole[3], group[3];
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int take(struct calls *cl, void **events) {
    uint64_t stamp;
    int failed = cl->wait(1, events + COMMANDS - 1);
    for (int command = 0; command < COMMANDS; command++) {
        for (int which = 0; which < 4; which++)
            failed |= cl->stamp(events[command], FIRST_STAMP + which, sizeof stamp, &stamp, NULL);
        failed |= cl->release(events[command]);
    }
    return failed;
}

/* Returns -1 if a call fails. */
double records_per_s(struct calls *cl, struct chain *chains, int buffers, double seconds) {
    static void *events[MOST_BUFFERS][COMMANDS];
    const double start = now();
    long count = 0;
    for (; count < buffers || now() - start < seconds; count++) {
        struct chain *chain = chains + count % buffers;
        void **own = events[count % buffers];
        if ((count >= buffers && take(cl, own))
            || cl->write(chain->queue, chain->samples, 0, 0, chain->data_bytes, chain->data, 0, NULL, own)
            || cl->launch(chain->queue, chain->kernel, chain->dimensions, NULL, chain->whole, chain->group, 0, NULL, own + 1)
            || cl->read(chain->queue, chain->spectra, 0, 0, chain->result_bytes, chain->result, 0, NULL, own + 2)
            || cl->flush(chain->queue))
            return -1;
    }
    for (int buffer = 0; buffer < buffers; buffer++)
        if (take(cl, events[buffer]))
            return -1;
    return count / (now() - start);
}
