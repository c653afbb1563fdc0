/* The functions of CUDA that the layer follows, by their names in CUPTI. */
#pragma once

#include "cupti.h"

enum action {
    IGNORED,
    /* Commands: */
    LAUNCH_KERNEL,
    LAUNCH_CONFIGURED_KERNEL,
    LAUNCH_GRAPH,
    COPY_OR_FILL,
    COPY_SEVERAL,
    /* Other calls that are timed: */
    CALL,
    LOAD,
    WAIT_FOR_STREAM,
    WAIT_FOR_EVENT,
    UNSEEN_WORK,
    /* Calls that are only taken note of: */
    CREATE_STREAM,
    DESTROY_STREAM,
    RECORD_EVENT,
    MAKE_STREAM_WAIT,
    DESTROY_EVENT,
    BEGIN_CAPTURE,
    END_CAPTURE,
    CHANGE_GRAPH,
};

enum { NO_STREAM = -1, FUNCTION_BYTES = 64 };

struct function {
    enum action action;
    int stream_at; /* the offset of the stream among its parameters */
    int direction; /* of a copy whose name tells it, and which has `copy_parameters`; otherwise 0 */
    handle default_stream; /* what a NULL stream means, or none */
    _Atomic int number; /* of the name, once it is in the channel */
    char name[FUNCTION_BYTES]; /* as a program writes it */
};

/* Of a function of the runtime, only the name is used: the driver's function that it calls does the work. */
struct function describe_function(const char *name);
