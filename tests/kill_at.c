/* Preloaded into a job, this kills a process at its KILL_AT'th change to a file under KILL_FOLDER.
 * A write is cut off half way. Any other call is not made. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

static int due_for_path(const char *path) {
    static int changes;
    const char *folder = getenv("KILL_FOLDER"), *at = getenv("KILL_AT");
    return folder && at && !strncmp(path, folder, strlen(folder)) && ++changes == atoi(at);
}

static int due_for_file(int descriptor) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && due_for_path(path);
}

#define WRAP(type, name, parameters, arguments, due, last_act) \
    type name parameters { \
        type(*real) parameters = dlsym(RTLD_NEXT, #name); \
        if (due) { \
            last_act; \
            raise(SIGKILL); \
        } \
        return real arguments; \
    }

WRAP(ssize_t, write, (int f, const void *b, size_t n), (f, b, n), due_for_file(f), real(f, b, n / 2))
WRAP(ssize_t, pwrite, (int f, const void *b, size_t n, off_t o), (f, b, n, o), due_for_file(f), real(f, b, n / 2, o))
WRAP(ssize_t, pwrite64, (int f, const void *b, size_t n, off64_t o), (f, b, n, o), due_for_file(f), real(f, b, n / 2, o))
WRAP(int, fsync, (int f), (f), due_for_file(f), )
WRAP(int, ftruncate64, (int f, off64_t n), (f, n), due_for_file(f), )
WRAP(int, truncate64, (const char *p, off64_t n), (p, n), due_for_path(p), )
WRAP(int, rename, (const char *p, const char *q), (p, q), due_for_path(p), )
WRAP(int, unlink, (const char *p), (p), due_for_path(p), )
