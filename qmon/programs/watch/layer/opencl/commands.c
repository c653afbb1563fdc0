/* Hooks for calls that enqueue a command. To time one, a hook asks for an event, whether or not the program did. */

#include "hooks.h"

enum { MAX_DIMENSIONS = 3 };

/* Returns where the driver is to put the command's event. */
static handle *begin_command(struct entry *call, handle *made, handle *event)
{
    begin_call(call);
    return call->flags & IS_COUNTED ? event : made;
}

/* `*event` is written last, since the program may pass one variable as both the wait list and the event. */
static void end_command(struct entry *call, cl_int status, handle made, cl_uint count, const handle *waits,
                        handle *event)
{
    end_call(call);
    bool owned = made && !event;
    if (made && status == CL_SUCCESS) {
        call->event = (uintptr_t)made;
        owned = owned || ON_OBJECT(clRetainEvent)(made) == CL_SUCCESS;
        if (owned && report(call, count, waits))
            owned = false;
    } else if (call->flags & IS_COUNTED && status == CL_SUCCESS) {
        report(call, 0, NULL);
    }
    if (owned)
        ON_OBJECT(clReleaseEvent)(made);
    if (made && event)
        *event = made;
    release_finished_events();
}

static void transfer(struct entry *call, int direction, cl_uint blocking, const void *host, size_t size)
{
    call->size = size;
    call->flags |= direction | (blocking ? IS_BLOCKING : 0) | (host && is_pageable(call->lane, host) ? IS_PAGEABLE : 0);
}

/* Memory that clSVMAlloc did not give is the host's. */
static void shared_copy(struct entry *call, cl_uint blocking, const void *to, const void *from, size_t size)
{
    bool to_device = is_in_range(&shared_ranges, to);
    if (to_device == is_in_range(&shared_ranges, from))
        transfer(call, 0, blocking, NULL, size);
    else if (to_device)
        transfer(call, IS_UPLOAD, blocking, from, size);
    else
        transfer(call, IS_DOWNLOAD, blocking, to, size);
}

static void forget_shared(cl_uint count, void **memory)
{
    for (cl_uint at = 0; memory && at < count; at++)
        forget_range(&shared_ranges, memory[at]);
}

static void launch(struct entry *call, handle kernel, cl_uint dimensions, const size_t *global, const size_t *local)
{
    call->flags |= IS_KERNEL;
    call->kernel = kernel_name(kernel);
    call->size = global || !dimensions ? 1 : 0;
    call->groups = local || !dimensions ? 1 : -1;
    for (cl_uint at = 0; global && at < dimensions && at < MAX_DIMENSIONS; at++) {
        call->size *= global[at];
        if (local && local[at])
            call->groups *= (global[at] + local[at] - 1) / local[at];
    }
}

static size_t volume(const size_t *region) { return region ? region[0] * region[1] * region[2] : 0; }

static size_t image_bytes(handle image, const size_t *region)
{
    size_t element = 0;
    GET_INFO(clGetImageInfo)(image, CL_IMAGE_ELEMENT_SIZE, sizeof element, &element, NULL);
    return element * volume(region);
}

#define LIST(...) __VA_ARGS__
#define WAIT_LIST cl_uint wait_count, const handle *waits, handle *event

/* The parameters are those between the queue and the wait list. `describe` runs before the driver has checked them. */
#define COMMAND(name, parameters, arguments, describe)                               \
    HOOK cl_int API name(handle queue, LIST parameters WAIT_LIST)                    \
    {                                                                                \
        handle made = NULL;                                                          \
        struct entry call = new_call(AT_##name, lane_of(queue), IS_COMMAND);         \
        describe;                                                                    \
        handle *wanted = begin_command(&call, &made, event);                         \
        cl_int status = NEXT(name)(queue, LIST arguments wait_count, waits, wanted); \
        end_command(&call, status, made, wait_count, waits, event);                  \
        return status;                                                               \
    }

#define BUFFER_TRANSFER(name, direction)                                                       \
    COMMAND(name, (handle buffer, cl_uint blocking, size_t offset, size_t size, void *host, ), \
            (buffer, blocking, offset, size, host, ), transfer(&call, direction, blocking, host, size))
#define RECTANGLE_TRANSFER(name, direction)                                                                          \
    COMMAND(name,                                                                                                    \
            (handle buffer, cl_uint blocking, const size_t *origin, const size_t *host_origin, const size_t *region, \
             size_t row, size_t slice, size_t host_row, size_t host_slice, void *host, ),                            \
            (buffer, blocking, origin, host_origin, region, row, slice, host_row, host_slice, host, ),               \
            transfer(&call, direction, blocking, host, volume(region)))
#define IMAGE_TRANSFER(name, direction)                                                                            \
    COMMAND(name,                                                                                                  \
            (handle image, cl_uint blocking, const size_t *origin, const size_t *region, size_t row, size_t slice, \
             void *host, ),                                                                                        \
            (image, blocking, origin, region, row, slice, host, ),                                                 \
            transfer(&call, direction, blocking, host, image_bytes(image, region)))

BUFFER_TRANSFER(clEnqueueReadBuffer, IS_DOWNLOAD)
BUFFER_TRANSFER(clEnqueueWriteBuffer, IS_UPLOAD)
RECTANGLE_TRANSFER(clEnqueueReadBufferRect, IS_DOWNLOAD)
RECTANGLE_TRANSFER(clEnqueueWriteBufferRect, IS_UPLOAD)
IMAGE_TRANSFER(clEnqueueReadImage, IS_DOWNLOAD)
IMAGE_TRANSFER(clEnqueueWriteImage, IS_UPLOAD)

COMMAND(clEnqueueNDRangeKernel,
        (handle kernel, cl_uint dimensions, const size_t *offset, const size_t *global, const size_t *local, ),
        (kernel, dimensions, offset, global, local, ), launch(&call, kernel, dimensions, global, local))
COMMAND(clEnqueueTask, (handle kernel, ), (kernel, ), launch(&call, kernel, 0, NULL, NULL))
COMMAND(clEnqueueNativeKernel,
        (void *function, void *arguments, size_t size, cl_uint count, const handle *memory, const void **places, ),
        (function, arguments, size, count, memory, places, ), call.flags |= IS_KERNEL)

COMMAND(clEnqueueCopyBuffer, (handle from, handle to, size_t from_offset, size_t to_offset, size_t size, ),
        (from, to, from_offset, to_offset, size, ), call.size = size)
COMMAND(clEnqueueCopyBufferRect,
        (handle from, handle to, const size_t *from_origin, const size_t *to_origin, const size_t *region,
         size_t from_row, size_t from_slice, size_t to_row, size_t to_slice, ),
        (from, to, from_origin, to_origin, region, from_row, from_slice, to_row, to_slice, ),
        call.size = volume(region))
COMMAND(clEnqueueCopyImage,
        (handle from, handle to, const size_t *from_origin, const size_t *to_origin, const size_t *region, ),
        (from, to, from_origin, to_origin, region, ), call.size = image_bytes(from, region))
COMMAND(clEnqueueCopyImageToBuffer,
        (handle image, handle buffer, const size_t *origin, const size_t *region, size_t offset, ),
        (image, buffer, origin, region, offset, ), call.size = image_bytes(image, region))
COMMAND(clEnqueueCopyBufferToImage,
        (handle buffer, handle image, size_t offset, const size_t *origin, const size_t *region, ),
        (buffer, image, offset, origin, region, ), call.size = image_bytes(image, region))
COMMAND(clEnqueueFillBuffer, (handle buffer, const void *pattern, size_t pattern_size, size_t offset, size_t size, ),
        (buffer, pattern, pattern_size, offset, size, ), call.size = size)
COMMAND(clEnqueueFillImage, (handle image, const void *colour, const size_t *origin, const size_t *region, ),
        (image, colour, origin, region, ), call.size = image_bytes(image, region))
COMMAND(clEnqueueMigrateMemObjects, (cl_uint count, const handle *memory, cl_ulong flags, ), (count, memory, flags, ), )
COMMAND(clEnqueueUnmapMemObject, (handle memory, void *mapped, ), (memory, mapped, ),
        forget_range(&mapped_ranges, mapped))
COMMAND(clEnqueueMarkerWithWaitList, (), (), )
COMMAND(clEnqueueBarrierWithWaitList, (), (), )
COMMAND(clEnqueueAcquireGLObjects, (cl_uint count, const handle *memory, ), (count, memory, ), )
COMMAND(clEnqueueReleaseGLObjects, (cl_uint count, const handle *memory, ), (count, memory, ), )

COMMAND(clEnqueueSVMFree, (cl_uint count, void **memory, void *function, void *data, ),
        (count, memory, function, data, ), forget_shared(count, memory))
COMMAND(clEnqueueSVMMemcpy, (cl_uint blocking, void *to, const void *from, size_t size, ), (blocking, to, from, size, ),
        shared_copy(&call, blocking, to, from, size))
COMMAND(clEnqueueSVMMemFill, (void *memory, const void *pattern, size_t pattern_size, size_t size, ),
        (memory, pattern, pattern_size, size, ), call.size = size)
COMMAND(clEnqueueSVMMap, (cl_uint blocking, cl_ulong flags, void *memory, size_t size, ),
        (blocking, flags, memory, size, ), transfer(&call, 0, blocking, NULL, size))
COMMAND(clEnqueueSVMUnmap, (void *memory, ), (memory, ), )
COMMAND(clEnqueueSVMMigrateMem, (cl_uint count, const void **memory, const size_t *sizes, cl_ulong flags, ),
        (count, memory, sizes, flags, ), )

HOOK cl_int API clEnqueueMarker(handle queue, handle *event)
{
    handle made = NULL;
    struct entry call = new_call(AT_clEnqueueMarker, lane_of(queue), IS_COMMAND);
    handle *wanted = begin_command(&call, &made, event);
    cl_int status = NEXT(clEnqueueMarker)(queue, event ? wanted : NULL); /* a NULL event must fail here */
    end_command(&call, status, made, 0, NULL, event);
    return status;
}

HOOK void *API clEnqueueMapBuffer(handle queue, handle buffer, cl_uint blocking, cl_ulong flags, size_t offset,
                                  size_t size, WAIT_LIST, cl_int *error)
{
    handle made = NULL;
    struct entry call = new_call(AT_clEnqueueMapBuffer, lane_of(queue), IS_COMMAND);
    transfer(&call, 0, blocking, NULL, size);
    handle *wanted = begin_command(&call, &made, event);
    void *mapped =
        NEXT(clEnqueueMapBuffer)(queue, buffer, blocking, flags, offset, size, wait_count, waits, wanted, error);
    end_command(&call, mapped ? CL_SUCCESS : CL_INVALID_VALUE, made, wait_count, waits, event);
    add_range(&mapped_ranges, mapped, size);
    return mapped;
}

HOOK void *API clEnqueueMapImage(handle queue, handle image, cl_uint blocking, cl_ulong flags, const size_t *origin,
                                 const size_t *region, size_t *row, size_t *slice, WAIT_LIST, cl_int *error)
{
    handle made = NULL;
    struct entry call = new_call(AT_clEnqueueMapImage, lane_of(queue), IS_COMMAND);
    transfer(&call, 0, blocking, NULL, image_bytes(image, region));
    handle *wanted = begin_command(&call, &made, event);
    void *mapped = NEXT(clEnqueueMapImage)(queue, image, blocking, flags, origin, region, row, slice, wait_count, waits,
                                           wanted, error);
    end_command(&call, mapped ? CL_SUCCESS : CL_INVALID_VALUE, made, wait_count, waits, event);
    return mapped;
}
