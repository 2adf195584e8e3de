/* Guards numba's `workqueue` threading layer, which aborts the process if a parallel region starts
 * while another is running. Only `guard_workqueue` needs the GIL.
 *
 * A region that finds the pool taken runs on the calling thread. It is divided into the shares that
 * the workers would have had, and each share sees the thread id of its worker. So a reduction stays
 * within its array of partial results, and rounds exactly as it would have in the pool.
 */
#include "native.h"

#ifdef _MSC_VER
#include <intrin.h>
#define THREAD_LOCAL __declspec(thread)
#define EXCHANGE _InterlockedExchange
#else
#include <stdatomic.h>
#define THREAD_LOCAL _Thread_local
#define EXCHANGE atomic_exchange
#endif

#ifdef _WIN32
#include <malloc.h> /* Elsewhere, Python.h declares `alloca`. */
#else
#include <pthread.h>
#include <sched.h>
#endif

/* The body of a region. It is a loop of a NumPy ufunc, whose length is `dimensions[0]`. */
typedef void Body(char **args, size_t *dimensions, size_t *steps, void *data);
typedef void ParallelFor(
    Body *body, char **args, size_t *dimensions, size_t *steps, void *data, size_t inner_ndim,
    size_t array_count, int threads);

/* The layer's own functions. They are set once, before any guard can be called. */
static struct {
    ParallelFor *parallel_for;
    int (*get_thread_id)(void);
    int (*get_num_threads)(void);
    void (*set_num_threads)(int);
} pool;

/* Set while a region has the pool. `pooled_body` is that region's body. */
static ATOMIC long is_taken;
static Body *pooled_body;
/* A lock that keeps a fork apart from the handing out of tasks. The layer does not reset its place
 * among the queues in a child, which would then skip some workers and write past the last one. */
static ATOMIC long dispatch_lock;
/* Set from the start of a pooled region until the first of its workers runs. */
static ATOMIC long is_dispatching;
/* A forked child has no workers. The layer starts new ones when it is next used, but without a
 * lock. A fork does not wait for this lock, since starting a worker can wait for a fork. */
static ATOMIC long needs_workers, restart_lock;
/* One more than the id of the share that this thread runs in a worker's place, or else 0. */
static THREAD_LOCAL int own_share;

/* Take a lock that is only ever held briefly. Without forks, no thread has to wait for one. */
static void acquire(ATOMIC long *lock)
{
    while (EXCHANGE(lock, 1)) {
#ifndef _WIN32
        sched_yield();
#endif
    }
}

static void release(ATOMIC long *lock)
{
    (void)EXCHANGE(lock, 0);
}

static void ensure_workers(void)
{
    if (!needs_workers)
        return;
    acquire(&restart_lock);
    pool.get_num_threads(); /* This starts the workers if there are none. */
    needs_workers = 0;
    release(&restart_lock);
}

/* Run one worker's share. No worker starts before all the tasks have been handed out. */
static void run_on_worker(char **args, size_t *dimensions, size_t *steps, void *data)
{
    if (EXCHANGE(&is_dispatching, 0))
        release(&dispatch_lock);
    pooled_body(args, dimensions, steps, data);
}

/* Run the shares of all the workers on this thread, one after another. */
static void run_alone(
    Body *body, char **args, size_t *dimensions, size_t *steps, void *data, size_t inner_ndim,
    size_t array_count, int threads)
{
    char **share_args = alloca(array_count * sizeof(char *));
    size_t *share_dimensions = alloca((inner_ndim + 1) * sizeof(size_t));
    size_t total = dimensions[0], length = total / threads;
    int outer_share = own_share;
    memcpy(share_dimensions, dimensions, (inner_ndim + 1) * sizeof(size_t));
    for (int share = 0; share < threads; share++) {
        size_t start = share * length;
        share_dimensions[0] = share == threads - 1 ? total - start : length;
        for (size_t i = 0; i < array_count; i++)
            share_args[i] = args[i] + (ptrdiff_t)(steps[i] * start);
        own_share = share + 1;
        body(share_args, share_dimensions, steps, data);
        pool.set_num_threads(threads); /* What the body sets would have stayed on its worker. */
    }
    own_share = outer_share;
}

static void parallel_for(
    Body *body, char **args, size_t *dimensions, size_t *steps, void *data, size_t inner_ndim,
    size_t array_count, int threads)
{
    ensure_workers();
    if (EXCHANGE(&is_taken, 1)) {
        run_alone(body, args, dimensions, steps, data, inner_ndim, array_count, threads);
        return;
    }
    acquire(&dispatch_lock);
    pooled_body = body;
    is_dispatching = 1;
    pool.parallel_for(
        run_on_worker, args, dimensions, steps, data, inner_ndim, array_count, threads);
    release(&is_taken);
}

/* Compiled code reads the results of these two as whole words. */
static intptr_t get_thread_id(void)
{
    return own_share ? own_share - 1 : pool.get_thread_id();
}

static intptr_t get_num_threads(void)
{
    ensure_workers();
    return pool.get_num_threads();
}

static void set_num_threads(int count)
{
    ensure_workers();
    pool.set_num_threads(count);
}

#ifndef _WIN32
static void before_fork(void)
{
    acquire(&dispatch_lock);
}

static void in_parent(void)
{
    release(&dispatch_lock);
}

/* The thread that had the pool, if one did, is not in the child. */
static void in_child(void)
{
    is_taken = dispatch_lock = restart_lock = 0;
    needs_workers = 1;
}
#endif

/* Take the addresses of the layer's four functions, and return those of their guards. */
PyObject *guard_workqueue(PyObject *module, PyObject *args)
{
    unsigned long long run, get_id, get_count, set_count;
    if (!PyArg_ParseTuple(args, "KKKK", &run, &get_id, &get_count, &set_count))
        return NULL;
    ParallelFor *given = (ParallelFor *)(uintptr_t)run;
    int error = 0;
    (void)module; /* Only newer Pythons have critical sections. */
    Py_BEGIN_CRITICAL_SECTION(module);
    if (!pool.parallel_for) {
#ifndef _WIN32
        error = pthread_atfork(before_fork, in_parent, in_child);
#endif
        pool.parallel_for = error ? NULL : given;
        pool.get_thread_id = (int (*)(void))(uintptr_t)get_id;
        pool.get_num_threads = (int (*)(void))(uintptr_t)get_count;
        pool.set_num_threads = (void (*)(int))(uintptr_t)set_count;
    }
    Py_END_CRITICAL_SECTION();
    if (error)
        return PyErr_NoMemory();
    if (given != pool.parallel_for && given != parallel_for) {
        PyErr_SetString(PyExc_ValueError, "this extension already guards another thread pool");
        return NULL;
    }
    return Py_BuildValue(
        "KKKK", (unsigned long long)(uintptr_t)parallel_for,
        (unsigned long long)(uintptr_t)get_thread_id,
        (unsigned long long)(uintptr_t)get_num_threads,
        (unsigned long long)(uintptr_t)set_num_threads);
}
