#include "launches.h"

#include "../api.h"
#include "table.h"

enum {
    QUIET_NS = 200000000, /* after this, no more of a call's records are expected */
    OVERTAKEN_QUIET_NS = 20000000, /* the same, once that of a later command in its stream has come */
    PATIENCE_NS = 1000000000, /* for the first record, from then on */
    MAX_GRAPHS = 1024,
};

struct launch {
    struct key key;
    int lane; /* NO_LANE for a stream's first */
    bool may_be_several, is_repeated; /* a repeated one has the nodes of its graph's last timed launch */
    handle graph;
    uint64_t graph_version;
    struct nodes *nodes;
    int64_t delivered_ns, overtaken_ns;
};

/* Graphs that share a slot take it from each other, and then have records made of more of their launches. */
static struct graph {
    handle graph;
    uint64_t version;
    struct nodes *nodes;
    bool is_steady, varies; /* two launches had the same nodes; two did not, as with a conditional node */
} graphs[MAX_GRAPHS];

static mutex matching = UNLOCKED; /* guards all of this; take it before `tables` */
static void *launches;
static _Atomic int awaited_count;
static uint32_t latest_in_lane[MAX_LANES]; /* the call of the last record that came */
static _Atomic bool has_fetched_all;

static struct key key_of(uint32_t correlation) { return (struct key){NULL, (void *)(uintptr_t)correlation}; }

static struct graph *slot_of(handle graph)
{
    return &graphs[((uintptr_t)graph * 0x9E3779B97F4A7C15u >> 40) % MAX_GRAPHS];
}

static void reset(struct graph *slot, handle graph)
{
    release_nodes(slot->nodes);
    *slot = (struct graph){.graph = graph, .version = slot->version + 1};
}

void forget_graph(handle graph)
{
    lock(&matching);
    if (slot_of(graph)->graph == graph)
        reset(slot_of(graph), NULL);
    unlock(&matching);
}

static void describe_graph(struct launch *launch, struct entry *command)
{
    struct graph *slot = slot_of(launch->graph);
    if (slot->graph != launch->graph)
        reset(slot, launch->graph);
    launch->graph_version = slot->version;
    launch->is_repeated = command->flags & IS_COUNTED && slot->is_steady && !slot->varies;
    if (launch->is_repeated)
        launch->nodes = share_nodes(slot->nodes);
    else if (!slot->nodes)
        command->flags &= ~IS_COUNTED; /* nothing else would tell how long its nodes take */
}

bool expect_records(struct entry *command, bool may_be_several, handle graph)
{
    command->flags |= IS_UNDESCRIBED;
    struct key key = key_of(command->event);
    lock(&matching);
    struct launch *launch = find_object(&launches, key) ? NULL : add_object(&launches, key, sizeof *launch);
    if (launch) {
        launch->lane = command->lane;
        launch->may_be_several = may_be_several;
        launch->graph = graph;
    }
    if (launch && graph)
        describe_graph(launch, command);
    bool is_awaited = launch && !launch->is_repeated;
    awaited_count += is_awaited;
    unlock(&matching);
    return is_awaited;
}

static void remove_launch(struct launch *launch)
{
    awaited_count -= !launch->is_repeated;
    release_nodes(launch->nodes);
    remove_object(&launches, launch);
}

void release_event(uint64_t event)
{
    lock(&matching);
    struct launch *launch = find_object(&launches, key_of(event));
    if (launch)
        remove_launch(launch);
    unlock(&matching);
}

void add_record(uint32_t correlation, struct node node)
{
    lock(&matching);
    struct launch *launch = find_object(&launches, key_of(correlation));
    /* Otherwise it was only counted, while records were being made for the sake of others. */
    if (launch && !launch->is_repeated) {
        if (!add_node(&launch->nodes, node)) {
            channel->seen++;
            channel->dropped++;
        }
        launch->delivered_ns = now_ns();
        if (launch->lane != NO_LANE)
            latest_in_lane[launch->lane] = correlation;
    }
    unlock(&matching);
}

bool awaits_records(void) { return awaited_count; }
void expect_no_more_records(void) { has_fetched_all = true; }

static bool has_all_its_records(struct launch *launch, const struct entry *command)
{
    if (launch->is_repeated || (launch->nodes && (!launch->may_be_several || has_fetched_all)))
        return true;
    uint32_t latest = latest_in_lane[command->lane];
    bool is_overtaken = latest && (int32_t)(latest - (uint32_t)command->event) > 0;
    int64_t time_ns = now_ns();
    if (launch->nodes) {
        const struct graph *slot = slot_of(launch->graph);
        bool is_as_before = slot->version == launch->graph_version && slot->is_steady && !slot->varies &&
                            slot->nodes->count == launch->nodes->count;
        return is_as_before || time_ns - launch->delivered_ns > (is_overtaken ? OVERTAKEN_QUIET_NS : QUIET_NS);
    }
    if (is_overtaken && !launch->overtaken_ns)
        launch->overtaken_ns = time_ns;
    return is_overtaken && (has_fetched_all || time_ns - launch->overtaken_ns > PATIENCE_NS);
}

static void remember_graph(struct launch *launch)
{
    struct graph *slot = slot_of(launch->graph);
    if (!launch->graph || launch->is_repeated || slot->version != launch->graph_version)
        return;
    bool is_same = slot->nodes && slot->nodes->count == launch->nodes->count;
    slot->varies |= slot->nodes && !is_same;
    slot->is_steady = is_same;
    release_nodes(slot->nodes);
    slot->nodes = share_nodes(launch->nodes);
}

bool read_timestamps(struct entry *command, bool all)
{
    (void)all;
    lock(&matching);
    struct launch *launch = find_object(&launches, key_of(command->event));
    bool is_done = !launch || has_all_its_records(launch, command);
    if (is_done && launch && launch->nodes) {
        remember_graph(launch);
        report_nodes(launch->nodes, command);
    } else if (is_done) {
        command->flags = (command->flags & ~IS_COUNTED) | IS_UNTIMED;
    }
    if (is_done && launch)
        remove_launch(launch);
    unlock(&matching);
    return is_done;
}
