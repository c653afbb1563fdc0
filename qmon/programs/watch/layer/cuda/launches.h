/* The calls that gave the device work, each kept until CUPTI has delivered the records of that work. */
#pragma once

#include "nodes.h"

/* Call this before the driver gets a command, whose entry has the call's correlation number as its event. A graph's
   launch names the graph. Returns whether CUPTI must make records of it. */
bool expect_records(struct entry *command, bool may_be_several, handle graph);

void add_record(uint32_t correlation, struct node node);
bool awaits_records(void);
void expect_no_more_records(void);

/* Its earlier launches no longer tell what it does. */
void forget_graph(handle graph);
