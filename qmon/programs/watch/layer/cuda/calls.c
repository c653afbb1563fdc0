#include "calls.h"

#include <errno.h>

#include "../api.h"
#include "../sampling.h"
#include "functions.h"
#include "launches.h"
#include "records.h"
#include "streams.h"
#include "tracing.h"

enum { MAX_FUNCTIONS = 2048 }; /* of the driver, and of the runtime */

const struct api API_TRAITS = {
    .libraries = (const char *const[]){"libcupti.", "libcuda.", "libcudart", "libcublas", "libcudnn", "libcufft",
                                       "libcurand", "libcusolver", "libcusparse", "libnpp", NULL},
    .high_rate_ns = 125000, /* timing a kernel that the program waits for costs 3 us */
    .place_depth = 8,
    .may_hold_locks = true,
};

static struct function driver_functions[MAX_FUNCTIONS], runtime_functions[MAX_FUNCTIONS];
static handle subscription;
static _Atomic bool is_following;

/* The call that a thread is in. */
static _Thread_local struct call {
    struct function *outer; /* of the runtime, which calls the driver's */
    int depth;
    bool is_reported;
    int traced; /* the kinds of record that it needs */
    struct entry entry;
} this_call;

static handle parameter_at(const struct callback *data, int offset)
{
    return *(const handle *)((const char *)data->parameters + offset);
}

static const struct launch_shape *shape_of(const struct function *function, const struct callback *data)
{
    if (function->action == LAUNCH_CONFIGURED_KERNEL)
        return parameter_at(data, 0);
    return &((const struct kernel_parameters *)data->parameters)->shape;
}

static struct stream_name stream_of(const struct function *function, const struct callback *data)
{
    handle stream = NULL;
    if (function->stream_at != NO_STREAM)
        stream = parameter_at(data, function->stream_at);
    else if (function->action == LAUNCH_CONFIGURED_KERNEL && shape_of(function, data))
        stream = shape_of(function, data)->stream;
    return (struct stream_name){data->context, stream ? stream : function->default_stream};
}

static int number_of(struct function *function)
{
    if (!function->number)
        function->number = number_name(function->name);
    return function->number;
}

static void describe_kernel(struct entry *command, const struct launch_shape *shape, const char *name)
{
    command->flags |= IS_KERNEL;
    command->kernel = name ? number_name(name) : 0;
    if (shape) {
        command->groups = volume(shape->grid);
        command->size = command->groups * volume(shape->block);
    }
}

static void describe_copy(struct entry *command, const struct function *function, const struct callback *data)
{
    if (function->direction) {
        command->kernel = function->direction;
        command->size = ((const struct copy_parameters *)data->parameters)->bytes;
        command->flags |= flags_of_copy(function->direction);
    }
    if (function->stream_at == NO_STREAM && (!function->direction || flags_of_copy(function->direction)))
        command->flags |= IS_BLOCKING;
}

/* Returns false if the call gives the device no work, as when it only adds a node to a graph. */
static bool begin_command(struct call *call, const struct function *function, const struct callback *data)
{
    struct stream_name stream = stream_of(function, data);
    struct entry *command = &call->entry;
    command->flags = IS_COMMAND;
    command->event = data->correlation;
    int needed = COPIES;
    handle graph = NULL;
    if (function->action == LAUNCH_GRAPH) {
        needed = KERNELS | COPIES;
        graph = parameter_at(data, 0);
    } else if (function->action < LAUNCH_GRAPH) {
        needed = KERNELS;
        describe_kernel(command, shape_of(function, data), data->kernel);
    } else {
        describe_copy(command, function, data);
    }
    if (!command->size || is_captured(stream))
        return false;
    begin_call(command);
    call->traced = 0;
    if (command->flags & IS_COUNTED && command->kernel) { /* its call has told all that is needed */
        command->event = 0;
    } else {
        command->lane = lane_of(stream);
        if (expect_records(command, graph || function->action == COPY_SEVERAL, graph))
            call->traced = needed;
    }
    begin_tracing(call->traced, command->call_start);
    return true;
}

static bool report_with(struct entry *entry, const struct frontier *awaited)
{
    void *events[MAX_AWAITED];
    for (int at = 0; at < awaited->count; at++)
        events[at] = (void *)(uintptr_t)awaited->commands[at];
    return report(entry, awaited->count, events);
}

static void end_command(struct call *call, const struct function *function, const struct callback *data)
{
    struct frontier awaited;
    end_tracing(call->traced);
    if (!*data->result)
        call->entry.lane = add_command(stream_of(function, data), data->correlation, &awaited);
    if (*data->result || !report_with(&call->entry, &awaited))
        release_event(data->correlation);
}

static void end_other_call(struct entry *call, const struct function *function, const struct callback *data)
{
    struct frontier awaited = {0};
    if (function->action == WAIT_FOR_STREAM)
        call->lane = lane_of(stream_of(function, data));
    if (function->action == WAIT_FOR_EVENT)
        awaited = commands_before(parameter_at(data, 0));
    report_with(call, &awaited);
}

/* After the call has succeeded. */
static void take_note(const struct function *function, const struct callback *data)
{
    if (function->action == CREATE_STREAM) {
        const struct stream_parameters *made = data->parameters;
        add_stream((struct stream_name){data->context, *made->stream}, made->flags);
    } else if (function->action == RECORD_EVENT) {
        record_event(parameter_at(data, 0), stream_of(function, data));
    } else if (function->action == MAKE_STREAM_WAIT) {
        wait_for_event(stream_of(function, data), parameter_at(data, sizeof(handle)));
    } else if (function->action == BEGIN_CAPTURE) {
        begin_capture(stream_of(function, data));
    }
}

/* Before the call, since another thread may get the address as soon as the driver has freed it. */
static void take_leave(const struct function *function, const struct callback *data)
{
    if (function->action == DESTROY_STREAM) {
        forget_stream(stream_of(function, data));
    } else if (function->action == DESTROY_EVENT) {
        forget_event(parameter_at(data, 0));
    } else if (function->action == END_CAPTURE) {
        end_capture(stream_of(function, data));
    } else if (function->action == CHANGE_GRAPH) {
        forget_graph(parameter_at(data, 0));
    }
}

static void enter(struct call *call, struct function *function, const struct callback *data)
{
    call->is_reported = false;
    if (!channel) {
        lock(&tables);
        open_channel();
        unlock(&tables);
    }
    if (!channel)
        return;
    if (function->action > UNSEEN_WORK) {
        take_leave(function, data);
        return;
    }
    /* The runtime loads its kernels during whichever call first needs them. */
    struct function *named = call->outer && function->action != LOAD ? call->outer : function;
    call->entry = new_call(number_of(named), NO_LANE, function->action == UNSEEN_WORK ? IS_UNSEEN : 0);
    if (function->action < CALL) {
        call->is_reported = begin_command(call, function, data);
    } else {
        call->is_reported = true;
        begin_call(&call->entry);
    }
}

static void leave(struct call *call, const struct function *function, const struct callback *data)
{
    if (!call->is_reported) {
        if (channel && !*data->result)
            take_note(function, data);
        return;
    }
    end_call(&call->entry);
    if (function->action < CALL)
        end_command(call, function, data);
    else
        end_other_call(&call->entry, function, data);
}

static void on_callback(void *own, int domain, uint32_t id, const void *information)
{
    (void)own;
    if (!is_following || id >= MAX_FUNCTIONS)
        return;
    const struct callback *data = information;
    struct call *call = &this_call;
    int programs_errno = errno;
    if (domain == RUNTIME_DOMAIN)
        call->outer = data->is_exit ? NULL : &runtime_functions[id];
    else if (!data->is_exit && !call->depth++)
        enter(call, &driver_functions[id], data);
    else if (data->is_exit && call->depth && !--call->depth)
        leave(call, &driver_functions[id], data);
    errno = programs_errno;
}

/* CUPTI refuses the functions that are newer than the driver, and no program can call those. */
static void enable_callbacks(int domain, struct function *functions)
{
    for (int id = 1; id < MAX_FUNCTIONS; id++) {
        const char *name = NULL;
        if (cuda.cuptiGetCallbackName(domain, id, &name) || !name)
            continue;
        functions[id] = describe_function(name);
        if (functions[id].action != IGNORED)
            cuda.cuptiEnableCallback(true, subscription, domain, id);
    }
}

int start_following(void)
{
    int status = cuda.cuptiSubscribe(&subscription, on_callback, NULL);
    if (status)
        return status;
    status = cuda.cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
    if (!status)
        status = start_tracing();
    if (status) {
        stop_tracing();
        cuda.cuptiUnsubscribe(subscription);
        cuda.cuptiFinalize(); /* or the driver would refuse another CUPTI */
        return status;
    }
    enable_callbacks(DRIVER_DOMAIN, driver_functions);
    enable_callbacks(RUNTIME_DOMAIN, runtime_functions);
    is_following = true;
    return 0;
}

void stop_following(void)
{
    if (!atomic_exchange(&is_following, false))
        return;
    stop_reporting();
    stop_tracing();
    cuda.cuptiUnsubscribe(subscription);
}

/* CUDA does not work in the child of a process that has used it. */
void forget_channel(void) { is_following = false; }
