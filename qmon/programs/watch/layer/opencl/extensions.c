/* A program gets an extension's functions straight from the driver, past any layer. So it is given stand-ins for
   those that make a queue, which is then watched, and for those that enqueue work, which is then known to be unseen. */

#include <string.h>

#include "hooks.h"

/* These functions take only integers and pointers, and fewer than 16. The caller clears the stack on every 64-bit
   system, so one signature passes on the arguments of any of them, and the spare ones are ignored. */
typedef uintptr_t word;
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l, \
                   word m, word n, word o, word p
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p
typedef word(API *any_function)(PARAMETERS);

#define EIGHT(X, high) X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7)
#define SLOTS(X) EIGHT(X, 00) EIGHT(X, 01) EIGHT(X, 02) EIGHT(X, 03) EIGHT(X, 04) EIGHT(X, 05) EIGHT(X, 06) EIGHT(X, 07)
enum { SLOT_COUNT = 0100 }; /* their numbers are octal */

static struct extension {
    void *function;
    bool makes_queue;
    char name[NAME_BYTES];
} extensions[SLOT_COUNT];

static word pass_on(const struct extension *extension, PARAMETERS)
{
    if (extension->makes_queue)
        return (word)create_queue(extension->function, (handle)a, (handle)b, (const cl_ulong *)c, (cl_int *)d);
    struct entry call = new_call(number_name(extension->name), NO_LANE, IS_UNSEEN);
    begin_call(&call);
    word result = ((any_function)extension->function)(ARGUMENTS);
    end_call(&call);
    report(&call, 0, NULL);
    return result;
}

#define DEFINE(slot) static word API stand_in_##slot(PARAMETERS) { return pass_on(&extensions[slot], ARGUMENTS); }
SLOTS(DEFINE)
#define LIST_ONE(slot) stand_in_##slot,
static const any_function stand_ins[SLOT_COUNT] = {SLOTS(LIST_ONE)};

/* The loader gives its own functions for some extensions, and those do pass through the layer. */
static bool is_hooked(const char *wanted)
{
#define COMPARE(name, place) || !strcmp(wanted, #name)
    return false HOOKS(COMPARE);
}

static void *stand_in_for(const char *name, void *function)
{
    if (!function || !name || is_hooked(name))
        return function;
    bool makes_queue = !strcmp(name, "clCreateCommandQueueWithPropertiesKHR");
    if (!makes_queue && strncmp(name, "clEnqueue", strlen("clEnqueue")))
        return function;
    lock(&tables);
    int at = 0;
    while (at < SLOT_COUNT && extensions[at].function && extensions[at].function != function)
        at++;
    if (at < SLOT_COUNT && !extensions[at].function) {
        extensions[at].function = function;
        extensions[at].makes_queue = makes_queue;
        strncpy(extensions[at].name, name, NAME_BYTES - 1);
    }
    unlock(&tables);
    return at < SLOT_COUNT ? (void *)stand_ins[at] : function;
}

HOOK void *API clGetExtensionFunctionAddress(const char *name)
{
    return stand_in_for(name, NEXT(clGetExtensionFunctionAddress)(name));
}

HOOK void *API clGetExtensionFunctionAddressForPlatform(handle platform, const char *name)
{
    return stand_in_for(name, NEXT(clGetExtensionFunctionAddressForPlatform)(platform, name));
}
