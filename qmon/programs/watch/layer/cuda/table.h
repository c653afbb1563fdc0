/* Objects by their keys. A table is a pointer that starts as NULL, and each object begins with its key. */
#pragma once

#include <stddef.h>

struct key {
    const void *first, *second;
};

/* NULL if there is none. */
void *find_object(void **table, struct key key);

/* A zeroed object of `size` bytes, for a key that is not in the table. NULL if there is no memory for it. */
void *add_object(void **table, struct key key, size_t size);

void remove_object(void **table, void *object);
