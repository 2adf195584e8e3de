/* Acts on the exit status, which Python does not show to its own exit handlers. */
#include "native.h"

#ifdef __GLIBC__
#include <unistd.h>

typedef struct {
    pid_t owner; /* A forked child inherits the handler, but its status is not the parent's. */
    char path[];
} Removal;

static void remove_file(int status, void *argument)
{
    Removal *removal = argument;
    if (status == 0 && removal->owner == getpid())
        unlink(removal->path);
    free(removal);
}

/* Arrange to remove the file at `path`, which is bytes, if this process exits with status 0. */
PyObject *unlink_on_success(PyObject *Py_UNUSED(module), PyObject *path)
{
    const char *text = PyBytes_AsString(path);
    if (!text)
        return NULL;
    Removal *removal = malloc(sizeof(Removal) + strlen(text) + 1);
    if (!removal)
        return PyErr_NoMemory();
    removal->owner = getpid();
    strcpy(removal->path, text);
    if (on_exit(remove_file, removal)) {
        free(removal);
        return PyErr_NoMemory();
    }
    Py_RETURN_NONE;
}
#endif
