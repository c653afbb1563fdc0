/* What the layer remembers of the program's queues, kernels and mapped memory. */
#pragma once

#include <stdbool.h>

#include "opencl.h"

enum { MAX_PROPERTIES = 32 };

/* A queue as the program asked for it. */
struct request {
    bool hides_profiling; /* the layer added the profiling flag */
    int count; /* of `properties`, with the 0 that ends them; 0 if the program gave no list */
    cl_ulong properties[MAX_PROPERTIES];
};

void add_queue(handle queue, handle device, cl_ulong flags, const struct request *request);
/* Returns how many references the program has left. */
int count_references(handle queue, int change);
int lane_of(handle queue);
/* Returns whether the layer turned profiling on for this queue, and fills `request` if so. */
bool hides_profiling(handle queue, struct request *request);

/* The index of the kernel's name in the channel. */
int kernel_name(handle kernel);
void forget_kernel(handle kernel);

/* Memory that the driver has mapped, and memory that clSVMAlloc has given. */
extern struct ranges mapped_ranges, shared_ranges;

void add_range(struct ranges *ranges, const void *start, size_t size);
void forget_range(struct ranges *ranges, const void *start);
bool is_in_range(const struct ranges *ranges, const void *address);

/* A driver copies straight from memory that it has mapped, and stages all other memory through a buffer of its own. */
bool is_pageable(int lane, const void *address);
