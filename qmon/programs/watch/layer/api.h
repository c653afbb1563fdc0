/* What the code in this folder needs from a layer for one API. That layer has a folder of its own, as opencl/ does,
   and fills in entries between `begin_call` and `report`. Nothing here, and nothing in the reader, knows its API. */
#pragma once

#include "channel.h"

/* The beginning of the file name of the API's loader. Its functions are never the place of a call. */
extern const char LOADER_PREFIX[];

/* Writes the names of the intercepted functions, at indexes below FIRST_FREE_NAME. */
void name_calls(struct channel *opened);

/* Fills in a command's timestamps, or sets IS_UNTIMED. Returns false if it has yet to finish. Unless `all` is set,
   the start and the end are enough. */
bool read_timestamps(struct entry *command, bool all);

void release_event(uint64_t event);

/* Clears all state that refers to the channel, in the child of a fork. Called with `tables` held. */
void forget_channel(void);
