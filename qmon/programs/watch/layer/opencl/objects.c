#include "objects.h"

#include <stdlib.h>
#include <string.h>

#include "../api.h"

enum { KEPT_QUEUES = 1024, CACHED_KERNELS = 1021, MAX_RANGES = 16384 };

/* A released queue is remembered too, since its events may outlive it. */
static struct queue {
    handle queue;
    int lane, references;
    struct request request;
} *queues;
static int queue_count;

static struct cached_kernel {
    handle kernel;
    int name;
} kernels[CACHED_KERNELS];

struct ranges {
    struct range {
        uintptr_t start, end;
    } sorted[MAX_RANGES];
    int count;
} mapped_ranges, shared_ranges;

/* Truncates a long name. Leaves `text` unchanged if the query fails. */
static void read_name(info_function get_info, handle object, cl_uint what, char text[NAME_BYTES])
{
    size_t size = 0;
    char *whole = get_info(object, what, 0, NULL, &size) == CL_SUCCESS ? calloc(size + 1, 1) : NULL;
    if (whole && get_info(object, what, size, whole, NULL) == CL_SUCCESS)
        strncpy(text, whole, NAME_BYTES - 1);
    free(whole);
}

static struct queue *find_queue(handle queue)
{
    for (int at = queue_count - 1; at >= 0; at--)
        if (queues[at].queue == queue)
            return &queues[at];
    return NULL;
}

static struct queue *room_for_queue(void)
{
    for (int at = 0; queue_count >= KEPT_QUEUES && at < queue_count; at++)
        if (!queues[at].references)
            return &queues[at];
    struct queue *grown = realloc(queues, (queue_count + 1) * sizeof *queues);
    return grown ? &(queues = grown)[queue_count++] : NULL;
}

static struct lane describe(handle device, cl_ulong flags)
{
    struct lane lane = {.device = (uintptr_t)device, .in_use = true};
    cl_ulong type = 0;
    cl_uint unified = 0, units = 0;
    info_function get_info = GET_INFO(clGetDeviceInfo);
    read_name(get_info, device, CL_DEVICE_NAME, lane.device_name);
    get_info(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL);
    get_info(device, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    get_info(device, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof unified, &unified, NULL);
    lane.compute_units = units < INT16_MAX ? units : INT16_MAX;
    lane.out_of_order = flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    lane.is_cpu = (type & CL_DEVICE_TYPE_CPU) != 0;
    lane.shares_memory = lane.is_cpu || unified;
    return lane;
}

void add_queue(handle queue, handle device, cl_ulong flags, const struct request *request)
{
    struct lane lane = describe(device, flags);
    lock(&tables);
    open_channel();
    struct queue *known = find_queue(queue);
    if (known || (known = room_for_queue()))
        *known = (struct queue){queue, flags & CL_QUEUE_ON_DEVICE ? NO_LANE : claim_lane(&lane), 1, *request};
    unlock(&tables);
}

int count_references(handle queue, int change)
{
    lock(&tables);
    struct queue *known = find_queue(queue);
    int left = known ? known->references += change : 0;
    if (known && !left && known->lane != NO_LANE) {
        channel->lanes[known->lane].in_use = false;
        known->lane = NO_LANE;
    }
    unlock(&tables);
    return left;
}

int lane_of(handle queue)
{
    lock(&tables);
    struct queue *known = find_queue(queue);
    int lane = known ? known->lane : NO_LANE;
    unlock(&tables);
    return lane;
}

bool hides_profiling(handle queue, struct request *request)
{
    lock(&tables);
    struct queue *known = find_queue(queue);
    bool hides = known && known->request.hides_profiling;
    if (hides)
        *request = known->request;
    unlock(&tables);
    return hides;
}

static struct cached_kernel *cache_of(handle kernel) { return &kernels[(uintptr_t)kernel % CACHED_KERNELS]; }

int kernel_name(handle kernel)
{
    lock(&tables);
    struct cached_kernel cached = *cache_of(kernel);
    unlock(&tables);
    if (cached.kernel == kernel)
        return cached.name;
    char name[NAME_BYTES] = "";
    read_name(GET_INFO(clGetKernelInfo), kernel, CL_KERNEL_FUNCTION_NAME, name);
    cached = (struct cached_kernel){kernel, number_name(name)}; /* with no room, it is named after its call */
    lock(&tables);
    *cache_of(kernel) = cached;
    unlock(&tables);
    return cached.name;
}

void forget_kernel(handle kernel)
{
    lock(&tables);
    if (cache_of(kernel)->kernel == kernel)
        cache_of(kernel)->kernel = NULL;
    unlock(&tables);
}

/* How many ranges start at this address or before it. */
static int ranges_up_to(const struct ranges *ranges, const void *address)
{
    int low = 0, high = ranges->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (ranges->sorted[middle].start <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void add_range(struct ranges *ranges, const void *start, size_t size)
{
    lock(&tables);
    int at = ranges_up_to(ranges, start);
    if (start && ranges->count < MAX_RANGES) {
        memmove(&ranges->sorted[at + 1], &ranges->sorted[at], (ranges->count++ - at) * sizeof(struct range));
        ranges->sorted[at] = (struct range){(uintptr_t)start, (uintptr_t)start + size};
    }
    unlock(&tables);
}

void forget_range(struct ranges *ranges, const void *start)
{
    lock(&tables);
    int at = ranges_up_to(ranges, start);
    if (at && ranges->sorted[at - 1].start == (uintptr_t)start)
        memmove(&ranges->sorted[at - 1], &ranges->sorted[at], (ranges->count-- - at) * sizeof(struct range));
    unlock(&tables);
}

bool is_in_range(const struct ranges *ranges, const void *address)
{
    lock(&tables);
    int at = ranges_up_to(ranges, address);
    bool is_inside = at && (uintptr_t)address < ranges->sorted[at - 1].end;
    unlock(&tables);
    return is_inside;
}

bool is_pageable(int lane, const void *address)
{
    return lane != NO_LANE && !channel->lanes[lane].shares_memory && !is_in_range(&mapped_ranges, address);
}

void forget_channel(void)
{
    for (int at = 0; at < queue_count; at++)
        queues[at].lane = NO_LANE;
    memset(kernels, 0, sizeof kernels);
}
