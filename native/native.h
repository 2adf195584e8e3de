/* The hit path of calls and launches. It repeats what Python has already decided.
 *
 * A call's arguments are reduced to a fingerprint. If Python has left a record under an equal one,
 * the record is run. In every other case, errors included, the untouched call goes to Python.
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
} Front;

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
    PyObject *asked; /* What gave `stream`. It is only compared. */
} Cargo;

/* Words are compared by their bits, and objects as a dict would compare them. */
typedef struct {
    uint64_t hash;
    int words, objects;
    uint64_t word[MAX_WORDS];
    PyObject *object[MAX_OBJECTS];
    Cargo *cargo; /* NULL for a CPU call. */
} Print;

/* One value for each parameter. */
typedef struct {
    Py_ssize_t count;
    PyObject *const *value;
    PyObject *owned[MAX_PARAMETERS];
} Bound;

/* A function that gives false or NULL may have set an exception. `should_retry` deals with that. */

static inline void start(Print *print, Cargo *cargo)
{
    print->hash = print->words = print->objects = 0;
    print->cargo = cargo;
}

static inline void finish(Print *print)
{
    while (print->objects)
        Py_DECREF(print->object[--print->objects]);
}

static inline uint64_t mixed(uint64_t hash, uint64_t word)
{
    uint64_t product = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return product ^ product >> 32;
}

static inline void mix(Print *print, uint64_t word)
{
    print->hash = mixed(print->hash, word);
}

static inline bool add_word(Print *print, uint64_t word)
{
    if (print->words == MAX_WORDS)
        return false;
    mix(print, print->word[print->words++] = word);
    return true;
}

static inline bool add_number(Cargo *cargo, Number number)
{
    if (cargo->numbers == MAX_NUMBERS)
        return false;
    cargo->number[cargo->numbers++] = number;
    return true;
}

/* fingerprint.c */
bool add_object(Print *print, PyObject *object);
bool add_extents(Print *print, PyObject *axes, const int64_t *shape, Py_ssize_t ndim);
bool add_arguments(Print *print, PyObject *memo, PyObject *const *values);
PyObject *find(const Print *print, PyObject *memo);

/* module.c */
extern PyTypeObject FrontType;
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
PyObject *fingerprint(PyObject *module, PyObject *args);

/* device_arrays.c */
extern PyTypeObject DeviceArrayBaseType;
bool add_own_array(Print *print, PyObject *value, PyObject *axes);
bool add_borrowed_array(Print *print, PyObject *value, PyObject *source, PyObject *axes);

/* contents.c */
PyObject *hash_contents(PyObject *module, PyObject *args);

/* exit.c, with glibc alone */
PyObject *unlink_on_success(PyObject *module, PyObject *path);

/* launch.c */
extern PyTypeObject LaunchType;
PyObject *configure(PyObject *kernel, PyObject *request);
PyObject *launch_indirect(PyObject *module, PyObject *args);
PyObject *repack(PyObject *module, PyObject *args);
bool start_launch(Print *print, Cargo *cargo, PyObject *memo, int64_t threads, int64_t form);
