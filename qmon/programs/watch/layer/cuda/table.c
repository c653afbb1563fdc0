#include "table.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *one, const void *other) { return memcmp(one, other, sizeof(struct key)); }

void *find_object(void **table, struct key key)
{
    void **found = tfind(&key, table, compare);
    return found ? *found : NULL;
}

void *add_object(void **table, struct key key, size_t size)
{
    struct key *object = calloc(1, size);
    if (!object)
        return NULL;
    *object = key;
    if (tsearch(object, table, compare))
        return object;
    free(object);
    return NULL;
}

void remove_object(void **table, void *object)
{
    tdelete(object, table, compare);
    free(object);
}
