#include "streams.h"

#include "table.h"

enum { MAX_CAPTURES = 64 };

/* A stream, or an event, which is what a stream was when the event was recorded. */
struct object {
    struct key key;
    struct frontier frontier;
    uint64_t capture; /* the number of the capture that it has joined */
    /* Of a stream: */
    handle context;
    int lane;
    bool is_blocking; /* it takes turns with the default stream */
    uint32_t seen_default; /* the last command of the default stream that it has waited for */
};

static void *streams, *events; /* `tables` guards all of this */
static uint64_t open_captures[MAX_CAPTURES], last_capture;
static _Atomic int capture_count;
static int16_t branches[MAX_LANES][MAX_BRANCHES]; /* 0 until claimed: the first lane is never a branch */

/* Adds the object if it is new. Without the memory for that, gives one that is soon forgotten. */
static struct object *find(void **table, struct object blank)
{
    static struct object spare;
    struct object *object = find_object(table, blank.key);
    if (object)
        return object;
    object = add_object(table, blank.key, sizeof blank);
    if (!object)
        object = &spare;
    *object = blank;
    return object;
}

static void forget(void **table, struct key key)
{
    struct object *object = find_object(table, key);
    if (object && object->lane != NO_LANE)
        channel->lanes[object->lane].in_use = false;
    if (object)
        remove_object(table, object);
}

/* A stream that the program made is the same in whichever context it is used. */
static struct key key_of(struct stream_name name)
{
    static _Thread_local char this_thread;
    if (name.stream == PER_THREAD_STREAM)
        return (struct key){name.context, &this_thread};
    return (struct key){name.stream == LEGACY_STREAM ? name.context : NULL, name.stream};
}

static struct object *find_stream(struct stream_name name)
{
    struct object blank = {.key = key_of(name), .context = name.context, .lane = NO_LANE};
    blank.is_blocking = name.stream == PER_THREAD_STREAM;
    return find(&streams, blank);
}

static struct object *find_event(handle event)
{
    return find(&events, (struct object){.key = {NULL, event}, .lane = NO_LANE});
}

void add_stream(struct stream_name name, unsigned flags)
{
    lock(&tables);
    forget(&streams, key_of(name)); /* its address may be that of a stream whose context was destroyed */
    find_stream(name)->is_blocking = !(flags & NON_BLOCKING_STREAM);
    unlock(&tables);
}

void forget_stream(struct stream_name name)
{
    lock(&tables);
    forget(&streams, key_of(name));
    unlock(&tables);
}

void forget_event(handle event)
{
    lock(&tables);
    forget(&events, (struct key){NULL, event});
    unlock(&tables);
}

int lane_of(struct stream_name name)
{
    lock(&tables);
    int lane = find_stream(name)->lane;
    unlock(&tables);
    return lane;
}

static void advance(struct frontier *frontier, int lane, uint32_t command)
{
    int at = 0;
    while (at < frontier->count && frontier->lanes[at] != lane)
        at++;
    if (at == MAX_AWAITED || (at < frontier->count && (int32_t)(command - frontier->commands[at]) < 0))
        return;
    frontier->lanes[at] = lane;
    frontier->commands[at] = command;
    frontier->count += at == frontier->count;
}

static struct lane describe(handle context, enum role role)
{
    struct lane lane = {.role = role, .uses_host_clock = true, .in_use = true};
    uint32_t device = 0;
    int multiprocessors = 0;
    cuda.cuptiGetDeviceId(context, &device);
    cuda.cuDeviceGetName(lane.device_name, NAME_BYTES - 1, device);
    cuda.cuDeviceGetAttribute(&multiprocessors, MULTIPROCESSOR_COUNT, device);
    lane.device = device;
    lane.compute_units = multiprocessors;
    return lane;
}

/* Call this with `tables` held, which it lets go of to ask the driver. */
static struct object *stream_with_lane(struct stream_name name)
{
    struct object *stream = find_stream(name);
    if (stream->lane != NO_LANE)
        return stream;
    handle context = stream->context;
    unlock(&tables);
    struct lane lane = describe(context, name.stream == LEGACY_STREAM ? DEFAULT_STREAM : STREAM);
    lock(&tables);
    stream = find_stream(name);
    if (stream->lane == NO_LANE)
        stream->lane = claim_lane(&lane);
    return stream;
}

/* A blocking stream waits for the default stream's last command, and the default stream's next one waits for it. */
static void take_turns(struct object *stream, uint32_t command)
{
    struct object *other = find_stream((struct stream_name){stream->context, LEGACY_STREAM});
    /* A stream's own last command is the first of its frontier. */
    if (other->lane != NO_LANE && other->frontier.commands[0] != stream->seen_default) {
        stream->seen_default = other->frontier.commands[0];
        advance(&stream->frontier, other->lane, stream->seen_default);
    }
    advance(&other->frontier, stream->lane, command);
}

int add_command(struct stream_name name, uint32_t command, struct frontier *awaited)
{
    lock(&tables);
    struct object *stream = stream_with_lane(name);
    int lane = stream->lane;
    if (stream->is_blocking)
        take_turns(stream, command);
    awaited->count = 0;
    for (int at = 0; at < stream->frontier.count; at++)
        if (stream->frontier.lanes[at] != lane)
            advance(awaited, stream->frontier.lanes[at], stream->frontier.commands[at]);
    stream->frontier.count = 0;
    advance(&stream->frontier, lane, command);
    unlock(&tables);
    return lane;
}

int branch_lane(int lane, int branch)
{
    lock(&tables);
    if (branch && !branches[lane][branch]) {
        struct lane wanted = channel->lanes[lane];
        wanted.role = GRAPH_BRANCH;
        wanted.in_use = true;
        branches[lane][branch] = claim_lane(&wanted);
    }
    int claimed = branches[lane][branch];
    unlock(&tables);
    return claimed > 0 ? claimed : lane;
}

/* The index among the open captures, or `capture_count` if it is not open. */
static int find_capture(uint64_t capture)
{
    int at = 0;
    while (at < capture_count && open_captures[at] != capture)
        at++;
    return at;
}

void record_event(handle event, struct stream_name name)
{
    lock(&tables);
    struct object stream = *find_stream(name), *recorded = find_event(event);
    recorded->frontier = stream.frontier;
    recorded->capture = stream.capture;
    unlock(&tables);
}

void wait_for_event(struct stream_name name, handle event)
{
    lock(&tables);
    struct object awaited = *find_event(event), *stream = find_stream(name);
    if (find_capture(awaited.capture) < capture_count)
        stream->capture = awaited.capture;
    else
        for (int at = 0; at < awaited.frontier.count; at++)
            advance(&stream->frontier, awaited.frontier.lanes[at], awaited.frontier.commands[at]);
    unlock(&tables);
}

struct frontier commands_before(handle event)
{
    lock(&tables);
    struct frontier frontier = find_event(event)->frontier;
    unlock(&tables);
    return frontier;
}

void begin_capture(struct stream_name name)
{
    lock(&tables);
    if (capture_count < MAX_CAPTURES)
        open_captures[capture_count++] = find_stream(name)->capture = ++last_capture;
    unlock(&tables);
}

void end_capture(struct stream_name name)
{
    lock(&tables);
    int at = find_capture(find_stream(name)->capture);
    if (at < capture_count)
        open_captures[at] = open_captures[--capture_count];
    unlock(&tables);
}

bool is_captured(struct stream_name name)
{
    if (!capture_count)
        return false;
    lock(&tables);
    bool is_open = find_capture(find_stream(name)->capture) < capture_count;
    unlock(&tables);
    return is_open;
}
