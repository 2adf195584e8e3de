/* The hit path of calls and launches. It repeats what Python has already decided.
 *
 * A call's arguments are reduced to a fingerprint. If Python has left a entry under an equal one,
 * the entry is run. In every other case, errors included, the untouched call goes to Python.
 * So a fingerprint may be finer than warmjit's types, but must never be coarser.
 *
 * All state is guarded by the GIL. Reading an argument can run Python code, and thereby other
 * threads, so whatever is used across such a step is held by a reference of its own.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A call that outgrows one of these goes to Python. */
enum { MAX_PARAMETERS = 128, MAX_WORDS = 1024, MAX_OBJECTS = 256, MAX_NUMBERS = 512 };
enum { MAX_ARRAYS = 64, MAX_DIMENSIONS = 16, MAX_DEPTH = 16 };

/* The items of the tuples that warmjit/_engine/fast_path.py builds and describes. */
enum { FUNCTION, CODE, NAMES, RULES, KINDS, ARRAY_CLASS, LIMITS, TABLE, MEMO_SIZE };
enum { BY_VALUE, AXES, READER };
enum { HASH, WORDS, OBJECTS, POSITIONS, ACTION };
#define AT PyTuple_GET_ITEM

/* The base of jitted functions and kernels. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *memo;
} JittedBase;

typedef struct {
    int64_t small, alignment, grid[3], block[3], threads;
} Limits;

typedef struct {
    enum { SIGNED, UNSIGNED, REAL } form;
    union { int64_t integer; double real; };
} Number;

/* What only a launch needs from its arguments. */
typedef struct {
    const Limits *limits;
    int numbers, arrays;
    Number number[MAX_NUMBERS];
    int first[MAX_PARAMETERS + 1]; /* Where the numbers of each parameter begin. */
    struct { uint64_t low, high; } span[MAX_ARRAYS];
    int64_t device;
    void *stream;
    PyObject *stream_getter; /* What gave `stream`. It is only compared. */
} LaunchArguments;

/* Words are compared by their bits, and objects as a dict would compare them. */
typedef struct {
    uint64_t hash;
    int words, objects;
    uint64_t word[MAX_WORDS];
    PyObject *object[MAX_OBJECTS];
    LaunchArguments *launch_args; /* NULL for a CPU call. */
} Fingerprint;

/* One value for each parameter. */
typedef struct {
    Py_ssize_t count;
    PyObject *const *value;
    PyObject *owned[MAX_PARAMETERS];
} Bound;

/* A function that gives false or NULL may have set an exception. `should_retry` deals with that. */

static inline void start_fingerprint(Fingerprint *fp, LaunchArguments *launch_args)
{
    fp->hash = fp->words = fp->objects = 0;
    fp->launch_args = launch_args;
}

static inline void release_fingerprint(Fingerprint *fp)
{
    while (fp->objects)
        Py_DECREF(fp->object[--fp->objects]);
}

static inline uint64_t mixed(uint64_t hash, uint64_t word)
{
    uint64_t product = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return product ^ product >> 32;
}

static inline void mix(Fingerprint *fp, uint64_t word)
{
    fp->hash = mixed(fp->hash, word);
}

static inline bool add_word(Fingerprint *fp, uint64_t word)
{
    if (fp->words == MAX_WORDS)
        return false;
    mix(fp, fp->word[fp->words++] = word);
    return true;
}

static inline bool add_number(LaunchArguments *launch_args, Number number)
{
    if (launch_args->numbers == MAX_NUMBERS)
        return false;
    launch_args->number[launch_args->numbers++] = number;
    return true;
}

/* fingerprint.c */
bool add_object(Fingerprint *fp, PyObject *object);
bool add_extents(Fingerprint *fp, PyObject *axes, const int64_t *shape, Py_ssize_t ndim);
bool add_arguments(Fingerprint *fp, PyObject *memo, PyObject *const *values);
PyObject *find_entry(const Fingerprint *fp, PyObject *memo);

/* module.c */
extern PyTypeObject JittedBaseType;
extern PyObject *call_name, *configure_name; /* Of the methods in Python that do all the work. */
extern PyObject *direct_name;                /* Of what a stream tells us. */
extern int64_t epoch;                        /* It counts shutdowns, which end all handles. */
extern bool is_paused;                       /* While a graph is recorded, Python launches. */

/* call.c */
bool bind_call(
    Bound *bound, PyObject *memo, PyObject *const *args, size_t nargsf, PyObject *kwnames);
void release_bound(Bound *bound);
bool should_retry(void);
PyObject *call(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames);
PyObject *get_fingerprint(PyObject *module, PyObject *args);

/* device_arrays.c */
extern PyTypeObject DeviceArrayBaseType;
bool add_own_array(Fingerprint *fp, PyObject *value, PyObject *axes);
bool add_foreign_array(Fingerprint *fp, PyObject *value, PyObject *array_reader, PyObject *axes);

/* contents.c */
PyObject *hash_contents(PyObject *module, PyObject *args);

/* exit.c, with glibc alone */
PyObject *unlink_on_success(PyObject *module, PyObject *path);

/* launch.c */
extern PyTypeObject LaunchType;
PyObject *configure(PyObject *kernel, PyObject *request);
PyObject *launch_indirect(PyObject *module, PyObject *args);
PyObject *repack(PyObject *module, PyObject *args);
bool start_launch(Fingerprint *fp, LaunchArguments *launch_args, PyObject *memo, int64_t threads, int64_t form);
