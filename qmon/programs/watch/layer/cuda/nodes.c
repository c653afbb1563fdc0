#include "nodes.h"

#include <stdlib.h>

enum {
    MAX_NODES = 1 << 16,
    SEARCHED_NODES = 32, /* for the one that a node waited for */
    CLOCK_ERROR_NS = 100000000,
};

static int branch_of(struct nodes *nodes, uint32_t stream)
{
    int branch = 0;
    while (branch < nodes->branch_count && nodes->streams[branch] != stream)
        branch++;
    if (branch == MAX_BRANCHES)
        return branch - 1;
    nodes->streams[branch] = stream;
    nodes->branch_count += branch == nodes->branch_count;
    return branch;
}

bool add_node(struct nodes **nodes, struct node node)
{
    struct nodes before = *nodes ? **nodes : (struct nodes){.users = 1};
    if (before.count == before.room) {
        before.room = before.count ? 2 * before.count : 1;
        size_t size = sizeof before + before.room * sizeof node;
        struct nodes *grown = before.room <= MAX_NODES ? realloc(*nodes, size) : NULL;
        if (!grown)
            return false;
        *grown = before;
        *nodes = grown;
    }
    node.branch = branch_of(*nodes, node.stream);
    (*nodes)->all[(*nodes)->count++] = node;
    return true;
}

struct nodes *share_nodes(struct nodes *nodes)
{
    nodes->users++;
    return nodes;
}

void release_nodes(struct nodes *nodes)
{
    if (nodes && !--nodes->users)
        free(nodes);
}

/* The last node has the call's own event, which is what other streams wait for. */
static uint64_t event_of(const struct nodes *nodes, int at, uint32_t call)
{
    return (uint64_t)(nodes->count - 1 - at) << 32 | call;
}

/* A graph's edges are not in the records. A node is taken to have waited for the last one to end before it began. */
static void link_branches(const struct nodes *nodes, int at, const struct entry *command)
{
    const struct node *all = nodes->all;
    int last = -1;
    for (int other = at - 1; other >= 0 && other >= at - SEARCHED_NODES; other--)
        if (all[other].end_ns <= all[at].start_ns && (last < 0 || all[other].end_ns > all[last].end_ns))
            last = other;
    if (last >= 0 && all[last].branch != all[at].branch) {
        struct entry link = new_link(command->call_start, event_of(nodes, last, command->event));
        report_part(&link);
    }
}

static void describe(struct entry *command, const struct node *node)
{
    command->kernel = node->kernel;
    command->size = node->size;
    command->groups = node->groups;
    command->lane = branch_lane(command->lane, node->branch);
    command->flags |= node->flags;
    if (!(node->flags & (IS_UPLOAD | IS_DOWNLOAD))) /* within the device, even cudaMemcpy returns at once */
        command->flags &= ~IS_BLOCKING;
    if (command->flags & IS_COUNTED)
        return;
    command->start = node->start_ns;
    command->end = node->end_ns;
    /* The wall clock may have been set since CUPTI read it. */
    if (node->start_ns < command->call_start - CLOCK_ERROR_NS || node->end_ns > now_ns() + CLOCK_ERROR_NS)
        command->flags |= IS_UNTIMED;
}

/* The reader tells commands apart by the starts of their calls, so those of one call's are a nanosecond apart. */
void report_nodes(const struct nodes *nodes, struct entry *command)
{
    int last = nodes->count - 1;
    struct entry call = *command;
    for (int at = 0; at <= last; at++) {
        *command = call;
        command->call_start += at;
        if (at < last || command->call_end < command->call_start)
            command->call_end = command->call_start;
        if (at)
            command->asleep_us = 0;
        command->event = call.flags & IS_COUNTED ? 0 : event_of(nodes, at, call.event);
        describe(command, &nodes->all[at]);
        if (!(call.flags & IS_BETWEEN))
            link_branches(nodes, at, command);
        if (at < last)
            report_part(command);
    }
}
