#define _GNU_SOURCE
#include "places.h"

#include <stdio.h>
#include <string.h>

#include "api.h"

#ifndef __GLIBC__

int find_place(void) { return 0; }
void forget_places(void) {}

#else

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <unistd.h>

enum { MAX_FRAMES = 48, MAX_DEPTH = 8, MAX_PYTHON_FRAMES = 40 };

static int place_count = 1;

struct caller {
    uintptr_t address, base;
    const char *path; /* empty for the program itself, and NULL if the address is in no file */
    uintptr_t outer[MAX_DEPTH]; /* the addresses of its own callers in that file, up to a 0 */
};

static int match_file(struct dl_phdr_info *file, size_t size, void *data)
{
    (void)size;
    struct caller *caller = data;
    for (int at = 0; at < file->dlpi_phnum; at++) {
        const ElfW(Phdr) *part = &file->dlpi_phdr[at];
        if (part->p_type == PT_LOAD && caller->address - file->dlpi_addr - part->p_vaddr < part->p_memsz) {
            caller->base = file->dlpi_addr;
            caller->path = file->dlpi_name;
            return 1;
        }
    }
    return 0;
}

static struct caller locate(void *address)
{
    struct caller caller = {.address = (uintptr_t)address - 1}; /* a return address is past its call */
    dl_iterate_phdr(match_file, &caller);
    return caller;
}

static const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool is_of_the_api(const char *path)
{
    for (const char *const *name = API_TRAITS.libraries; *name; name++)
        if (!strncmp(file_name(path), *name, strlen(*name)))
            return true;
    return false;
}

static void add_outer(struct caller *caller, void *const *frames, int count)
{
    for (int at = 0; at < count && at < API_TRAITS.place_depth - 1 && at < MAX_DEPTH - 1; at++) {
        struct caller outer = locate(frames[at]);
        if (!outer.path || outer.base != caller->base)
            return;
        caller->outer[at] = outer.address;
    }
}

/* The first function on the stack that is neither the layer's nor the API's. */
static struct caller native_caller(void)
{
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES);
    uintptr_t own_base = locate((void *)find_place).base;
    for (int at = 0; at < count; at++) {
        struct caller caller = locate(frames[at]);
        if (!caller.path)
            break;
        if (caller.base != own_base && !is_of_the_api(caller.path)) {
            add_outer(&caller, frames + at + 1, count - at - 1);
            return caller;
        }
    }
    return (struct caller){0};
}

static void describe_native(struct caller caller, char text[PLACE_BYTES])
{
    int length = sprintf(text, "@%zx", (size_t)(caller.address - caller.base));
    for (const uintptr_t *outer = caller.outer; *outer; outer++)
        length += sprintf(text + length, ",%zx", (size_t)(*outer - caller.base));
    length += snprintf(text + length, PLACE_BYTES - length, " %s", caller.path);
    if (!*caller.path && readlink("/proc/self/exe", text + length, PLACE_BYTES - 1 - length) < 0)
        *text = 0;
}

/* The part of Python's interface that is needed, which versions from 3.10 on have. */
#define PYTHON_FUNCTIONS(X)                                                                                       \
    X(int, Py_IsInitialized, void) X(void *, PyGILState_GetThisThreadState, void) X(int, PyGILState_Check, void)  \
    X(int, PyGILState_Ensure, void) X(void, PyGILState_Release, int) X(void *, PyThreadState_Next, void *)        \
    X(void *, PyThreadState_GetInterpreter, void *) X(void *, PyInterpreterState_ThreadHead, void *)              \
    X(int, PyGC_Disable, void) X(int, PyGC_Enable, void) X(void, Py_DecRef, void *)                               \
    X(void, PyErr_Fetch, void **, void **, void **) X(void, PyErr_Restore, void *, void *, void *)                \
    X(void *, PyThreadState_GetFrame, void *) X(void *, PyFrame_GetBack, void *)                                  \
    X(void *, PyFrame_GetCode, void *) X(int, PyFrame_GetLineNumber, void *)                                      \
    X(void *, PyObject_GetAttrString, void *, const char *) X(const char *, PyUnicode_AsUTF8, void *)

#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
PYTHON_FUNCTIONS(DECLARE)
static bool has_python;

static void find_python(void)
{
    has_python = true;
#define FIND(result, name, ...) has_python = has_python && (name = dlsym(RTLD_DEFAULT, #name));
    PYTHON_FUNCTIONS(FIND)
    dlerror(); /* the program must not find an error of the layer's there */
}

/* Waiting for the interpreter's lock could deadlock a library that holds a lock of its own. Bindings hold none. */
static void *python_thread(struct caller caller)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_python);
    void *thread = has_python && Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    bool is_binding = strstr(caller.path, "/pyopencl/") || strstr(caller.path, "/libffi"); /* as under ctypes */
    if (!thread || (is_binding && !API_TRAITS.may_hold_locks) || PyGILState_Check())
        return thread;
    bool is_first = PyInterpreterState_ThreadHead(PyThreadState_GetInterpreter(thread)) == thread;
    return is_first && !PyThreadState_Next(thread) ? thread : NULL;
}

/* Appends the innermost line that is not the binding's. If that is in a package, the line of the user's own that led
   to it follows, and then the place is complete. */
static bool add_line(const char *path, int line, char text[PLACE_BYTES])
{
    const char *package = strstr(path, "-packages/");
    /* Generated code has a name in angle brackets, as has that of `python -c`. */
    bool is_binding = (*path == '<' && strcmp(path, "<string>")) || strstr(path, "/pyopencl/") ||
                      strstr(path, "/pytools/");
    bool is_library = package || strstr(path, "/lib/python3");
    if (is_binding || (is_library && *text))
        return false;
    size_t length = strlen(text);
    const char *name = package ? package + strlen("-packages/") : file_name(path);
    snprintf(text + length, PLACE_BYTES - length, "%s%s:%d", length ? ", from " : "", name, line);
    return !is_library;
}

static void describe_python(void *thread, char text[PLACE_BYTES])
{
    int lock_state = PyGILState_Ensure();
    bool collected = PyGC_Disable(); /* a collection would run destructors in the middle of a library's call */
    void *error[3];
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    void *frame = PyThreadState_GetFrame(thread);
    for (int depth = 1; frame; depth++) {
        void *code = PyFrame_GetCode(frame);
        void *name = PyObject_GetAttrString(code, "co_filename");
        const char *path = name ? PyUnicode_AsUTF8(name) : NULL;
        bool is_done = !path || add_line(path, PyFrame_GetLineNumber(frame), text) || depth == MAX_PYTHON_FRAMES;
        void *outer = is_done ? NULL : PyFrame_GetBack(frame);
        Py_DecRef(name);
        Py_DecRef(code);
        Py_DecRef(frame);
        frame = outer;
    }
    PyErr_Restore(error[0], error[1], error[2]);
    if (collected)
        PyGC_Enable();
    PyGILState_Release(lock_state);
}

static int number_place(const char text[PLACE_BYTES])
{
    for (int at = 1; at < place_count; at++)
        if (!strcmp(channel->places[at], text))
            return at;
    if (place_count == MAX_PLACES)
        return 0;
    memcpy(channel->places[place_count], text, PLACE_BYTES);
    return place_count++;
}

int find_place(void)
{
    if (!channel)
        return 0;
    int programs_errno = errno;
    char text[PLACE_BYTES] = "";
    struct caller caller = native_caller();
    void *thread = caller.path ? python_thread(caller) : NULL;
    if (thread)
        describe_python(thread, text);
    if (caller.path && !*text)
        describe_native(caller, text);
    lock(&tables);
    int place = *text ? number_place(text) : 0;
    unlock(&tables);
    errno = programs_errno;
    return place;
}

void forget_places(void) { place_count = 1; }

#endif
