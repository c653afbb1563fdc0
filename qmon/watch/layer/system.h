/* What the layer needs of the operating system. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
typedef void *mutex; /* an SRWLOCK */
#define UNLOCKED NULL
#else
#include <pthread.h>
typedef pthread_mutex_t mutex;
#define UNLOCKED PTHREAD_MUTEX_INITIALIZER
#endif

void lock(mutex *which);
bool try_lock(mutex *which);
void unlock(mutex *which);

/* The clock of Python's time.perf_counter_ns. */
int64_t now_ns(void);
void sleep_ms(int milliseconds);
int64_t process_id(void);

/* The thread is detached, and takes none of the program's signals. */
bool start_thread(void (*work)(void));

/* A new, zeroed file in the folder that QMON_WATCH_FOLDER names, as memory. NULL if there can be none. */
void *map_new_file(size_t size);

/* `before_fork` is followed by one of the next two. Windows has no fork, and calls no driver safely at exit. */
void on_fork_and_exit(void (*before_fork)(void), void (*in_parent)(void), void (*in_child)(void), void (*leave)(void));
