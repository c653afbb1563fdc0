/* The commands that one call made: one, or a graph's many. */
#pragma once

#include "streams.h"

/* A command, as its record tells it. */
struct node {
    int64_t start_ns, end_ns, size, groups;
    uint32_t stream; /* CUPTI's number for it */
    int16_t kernel, flags, branch;
};

struct nodes {
    int users, count, room;
    int branch_count;
    uint32_t streams[MAX_BRANCHES]; /* of the branches, which the driver runs in streams of its own */
    struct node all[];
};

/* `*nodes` starts as NULL. Returns false if there is no room. */
bool add_node(struct nodes **nodes, struct node node);

struct nodes *share_nodes(struct nodes *nodes);
void release_nodes(struct nodes *nodes);

/* Reports all but the last, and turns the call's entry into that one's. */
void report_nodes(const struct nodes *nodes, struct entry *call);
