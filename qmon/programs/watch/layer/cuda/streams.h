/* The program's streams and events: which lane a command is in, and which commands of other lanes it waits for. */
#pragma once

#include "../channel.h"
#include "cupti.h"

enum { MAX_AWAITED = 16 };

/* The latest command of each of several lanes, by its call's correlation number. */
struct frontier {
    int count;
    int16_t lanes[MAX_AWAITED];
    uint32_t commands[MAX_AWAITED];
};

/* `stream` is never NULL: a default stream is LEGACY_STREAM or PER_THREAD_STREAM. */
struct stream_name {
    handle context, stream;
};

void add_stream(struct stream_name name, unsigned flags);
void forget_stream(struct stream_name name);
void forget_event(handle event);

/* NO_LANE until the stream has had a command. */
int lane_of(struct stream_name name);

/* Returns the command's lane. `awaited` gets what it waits for in the others. */
int add_command(struct stream_name name, uint32_t command, struct frontier *awaited);

/* The lane for the `branch`th of the nodes that run side by side in a graph that was launched into `lane`. */
enum { MAX_BRANCHES = 8 };
int branch_lane(int lane, int branch);

void record_event(handle event, struct stream_name name);
void wait_for_event(struct stream_name name, handle event);
struct frontier commands_before(handle event);

/* While a stream is captured into a graph, its calls give the device no work. */
void begin_capture(struct stream_name name);
void end_capture(struct stream_name name);
bool is_captured(struct stream_name name);
