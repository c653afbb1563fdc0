/* Whether CUPTI makes records of kernels, and of copies and fills. Either slows every launch, so each is on only while
   it is needed. */
#pragma once

#include "../channel.h"

enum { KERNELS = 1 << 0, COPIES = 1 << 1 };

/* Switches both on. Returns CUPTI's status. */
int start_tracing(void);

/* Call these around each command's call, with the kinds of record that it needs, if any. */
void begin_tracing(int needed, int64_t time_ns);
void end_tracing(int needed);

void stop_tracing(void);
