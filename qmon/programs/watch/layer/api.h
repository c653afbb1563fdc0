/* What the code in this folder needs from a layer for one API. That layer has a folder of its own, as opencl/ and
   cuda/ do, and fills in entries between `begin_call` and `report`. Nothing here knows its API. */
#pragma once

#include "channel.h"

extern const struct api {
    const char *const *libraries; /* how their file names begin, up to a NULL. They are never the place of a call. */
    int high_rate_ns; /* commands that finish faster than one in this long are sampled */
    int place_depth; /* callers in a place: more than one if part of the API may be linked into the program */
    bool may_hold_locks; /* of the API's own, while a hook runs */
} API_TRAITS;

/* Writes the names of the intercepted functions, at indexes below FIRST_FREE_NAME. */
void name_calls(struct channel *opened);

/* Runs before each sweep, for an API whose timestamps have to be fetched together. */
void collect_timestamps(bool is_last);

/* Fills in a command's timestamps, or sets IS_UNTIMED. Returns false if it has yet to finish. Unless `all` is set,
   the start and the end are enough. */
bool read_timestamps(struct entry *command, bool all);

void release_event(uint64_t event);

/* Clears all state that refers to the channel, in the child of a fork. Called with `tables` held. */
void forget_channel(void);
