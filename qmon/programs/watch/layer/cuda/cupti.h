/* The part of the binary interfaces of CUPTI and of CUDA's driver that the layer needs, so that one build serves
   CUDA 12 and 13, and needs no headers. CUPTI adds fields to its records only at their ends, and these stop before
   any that has changed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef void *handle; /* a context, a stream, an event or a function */

enum { DRIVER_DOMAIN = 1, RUNTIME_DOMAIN = 2 };
enum { COPY_RECORD = 1, FILL_RECORD = 2, KERNEL_RECORD = 10, PEER_COPY_RECORD = 22 };
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, HOST_TO_ARRAY = 3, ARRAY_TO_HOST = 4, DEVICE_TO_DEVICE = 8 };
enum { OTHER_COPY = 11, FILL = 12 }; /* the layer's own additions to those directions */
enum { PAGEABLE_MEMORY = 1, FORCED_FLUSH = 1, NON_BLOCKING_STREAM = 1, MULTIPROCESSOR_COUNT = 16 };
enum { OLDEST_VERSION = 18 /* CUDA 11.8 to 12.1 */, FIRST_UNKNOWN_VERSION = 140000 /* CUDA 14 */ };
enum { HAS_OTHER_SUBSCRIBER = 39 };

#define LEGACY_STREAM ((handle)1)
#define PER_THREAD_STREAM ((handle)2)

struct callback {
    int32_t is_exit;
    const char *function;
    const void *parameters;
    const int32_t *result;
    const char *kernel;
    handle context;
    uint32_t context_id;
    uint64_t *own_data;
    uint32_t correlation;
};

struct launch_shape {
    uint32_t grid[3], block[3], shared_bytes;
    handle stream;
};

static inline int64_t volume(const uint32_t sides[3]) { return (int64_t)sides[0] * sides[1] * sides[2]; }

/* Of a plain copy, or of a fill of bytes. */
struct copy_parameters {
    uint64_t to, from, bytes;
};

struct stream_parameters {
    handle *stream;
    unsigned flags;
};

struct kernel_parameters {
    handle function;
    struct launch_shape shape;
};

struct kernel_record {
    uint32_t kind, unused[3];
    uint64_t start, end, completed;
    uint32_t device, context, stream, grid[3], block[3], memory[4], correlation;
    int64_t grid_id;
    const char *name;
};

/* Also a fill's, which has its value in place of the three kinds. */
struct copy_record {
    uint32_t kind;
    uint8_t direction, source, destination, flags;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation;
};

struct peer_copy_record {
    struct copy_record copy; /* its `correlation` is the source's device */
    uint32_t unused[3], correlation;
};

typedef void callback_function(void *own, int domain, uint32_t id, const void *data);
typedef void request_function(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void delivery_function(handle context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);

/* Each returns 0 on success. */
#define CUPTI_FUNCTIONS(X)                                                                                        \
    X(cuptiSubscribe, handle *, callback_function *, void *) X(cuptiUnsubscribe, handle)                          \
    X(cuptiEnableCallback, uint32_t, handle, int, uint32_t) X(cuptiGetCallbackName, int, uint32_t, const char **) \
    X(cuptiActivityRegisterCallbacks, request_function *, delivery_function *) X(cuptiActivityFlushAll, uint32_t) \
    X(cuptiActivityEnable, int) X(cuptiActivityDisable, int) X(cuptiGetTimestamp, uint64_t *)                     \
    X(cuptiActivityGetNextRecord, uint8_t *, size_t, void **) X(cuptiGetDeviceId, handle, uint32_t *)             \
    X(cuptiGetResultString, int, const char **) X(cuptiGetVersion, uint32_t *) X(cuptiFinalize, void)
#define DRIVER_FUNCTIONS(X) \
    X(cuDriverGetVersion, int *) X(cuDeviceGetName, char *, int, int) X(cuDeviceGetAttribute, int *, int, int)

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
struct cuda_functions {
    CUPTI_FUNCTIONS(DECLARE)
    DRIVER_FUNCTIONS(DECLARE)
};
#undef DECLARE

extern struct cuda_functions cuda;
