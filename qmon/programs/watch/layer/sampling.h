/* Which commands are timed, and which calls have their place in the program looked up. */
#pragma once

#include "channel.h"

/* Call this once the entry says what the call will do, and just before the driver gets it. Sets `call_start`, and
   IS_COUNTED if the driver must not be asked for this command's timestamps. */
void begin_call(struct entry *call);

/* Call this as soon as the driver has returned. */
void end_call(struct entry *call);

/* The sweeper calls this with `tables` held, and with the number of timed commands that have just finished.
   `parts` are the further commands that their calls made. */
void review_sampling(int finished, int parts);

/* In the child of a fork, with `tables` held. */
void forget_sampling(void);
