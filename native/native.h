/* The fast path of calls and launches, which repeats what Python has already decided.
 *
 * A call's arguments are reduced to a fingerprint. If Python has left an entry under an equal
 * fingerprint, that entry is run. In every other case, errors included, the untouched call goes to
 * Python. So a fingerprint may be finer than warmjit's types, but must never be coarser.
 *
 * An entry here is a tuple in a function's table in memory, not a file of the cache. The table is
 * part of the function's memo, which is a tuple of all that C needs to know about the function.
 *
 * Reading an argument can run Python code, and thereby other threads, so whatever is used across
 * such a step is held by a reference of its own. On a free-threaded build, other threads always
 * run. There, a mutable object is read only in a critical section, which takes those references.
 *
 * MSVC builds these files too, so they are plain C11, and a `long` may have only 32 bits.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if PY_VERSION_HEX < 0x030D0000 /* These Pythons always have the GIL. */
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

/* Marks a variable that one thread writes while others read it. */
#ifdef _MSC_VER
#define ATOMIC volatile
#else
#define ATOMIC _Atomic
#endif

/* A call that exceeds one of these limits goes to Python. */
enum { MAX_PARAMETERS = 128, MAX_WORDS = 1024, MAX_OBJECTS = 256, MAX_NUMBERS = 512 };
enum { MAX_ARRAYS = 64, MAX_DIMENSIONS = 16, MAX_DEPTH = 16 };

/* The items of a memo, of a parameter's rule, and of an entry. These are the tuples that
 * warmjit/_engine/fast_path.py builds. */
enum { FUNCTION, CODE, NAMES, RULES, LEFT_OUT, KINDS, ARRAY_CLASS, LIMITS, TABLE, MEMO_SIZE };
enum { BY_VALUE, AXES, READER, IS_TUNED };
enum { HASH, WORDS, OBJECTS, POSITIONS, ACTION };
/* In the form of a launch, this says that the launch leaves something to choose or to compute. */
#define PLANNED ((int64_t)1 << 62)
#define AT PyTuple_GET_ITEM

/* The common base of the classes DispatcherBase and KernelBase. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *memo;
} JittedBase;

/* The limits of a launch, as `LIMITS` in warmjit/_driver/runtime/geometry.py packs them. Below
 * `small`, a number passes the guards on sizes. The rest are the alignment that guards ask for, and
 * the largest geometry. */
typedef struct {
    int64_t small, alignment, grid[3], block[3], threads;
} Limits;

/* One parameter of a compiled kernel, before it is packed. */
typedef struct {
    enum { SIGNED, UNSIGNED, REAL } form;
    union { int64_t integer; double real; };
} Number;

/* What a launch needs from its arguments besides their fingerprint: the numbers to pack, the
 * address range of each array, and the arrays' device and stream. */
typedef struct {
    const Limits *limits;
    int numbers, arrays;
    Number number[MAX_NUMBERS];
    int first[MAX_PARAMETERS + 1]; /* Where the numbers of each parameter begin. */
    struct { uint64_t low, high; } span[MAX_ARRAYS];
    int64_t device;
    void *stream;
    PyObject *stream_getter; /* The function that returned `stream`. It is only compared. */
} LaunchArguments;

/* All about a call's arguments that can decide which code runs. Words are compared by their bits,
 * and objects as a dict would compare them. */
typedef struct {
    uint64_t hash;
    int words, objects;
    bool has_sizes; /* Whether it covers the sizes that a tuning depends on. */
    uint64_t word[MAX_WORDS];
    PyObject *object[MAX_OBJECTS];
    LaunchArguments *launch_args; /* NULL for a CPU call. */
} Fingerprint;

/* A call's arguments, with one value for each parameter. `count` of them are in `owned`. */
typedef struct {
    Py_ssize_t count;
    PyObject *const *value;
    PyObject *owned[MAX_PARAMETERS];
} Bound;

/* A function that returns false or NULL may have set an exception, which `should_retry` handles. */

/* Return a new reference to a jitted function's memo, or NULL if it has none. */
static inline PyObject *memo_of(JittedBase *jitted)
{
    PyObject *memo;
    Py_BEGIN_CRITICAL_SECTION(jitted);
    memo = Py_XNewRef(jitted->memo);
    Py_END_CRITICAL_SECTION();
    return memo;
}

/* Return a new reference to a dict's item, or NULL. A missing key sets no exception. */
static inline PyObject *item_of(PyObject *dict, PyObject *key)
{
#if PY_VERSION_HEX < 0x030D0000
    return Py_XNewRef(PyDict_GetItemWithError(dict, key));
#else
    PyObject *item;
    PyDict_GetItemRef(dict, key, &item);
    return item;
#endif
}

static inline void start_fingerprint(Fingerprint *fp, LaunchArguments *launch_args)
{
    fp->hash = fp->words = fp->objects = 0;
    fp->has_sizes = false;
    fp->launch_args = launch_args;
}

static inline void release_fingerprint(Fingerprint *fp)
{
    while (fp->objects)
        Py_DECREF(fp->object[--fp->objects]);
}

/* Return a hash that also covers `word`. The factor is 2**64 divided by the golden ratio. */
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
bool is_open(PyObject *memo, PyObject *const *values);
bool add_arguments(Fingerprint *fp, PyObject *memo, PyObject *const *values);
PyObject *find_entry(const Fingerprint *fp, PyObject *memo);

/* module.c */
extern PyTypeObject JittedBaseType;
/* The names of the Python methods for the slow path. */
extern PyObject *call_name, *configure_name;
/* The attribute with a stream's handle, device and epoch. */
extern PyObject *direct_name;
/* The number of shutdowns and forks, which void all handles. */
extern ATOMIC int64_t epoch;
/* Set during a recording, when only Python may launch. */
extern ATOMIC bool is_paused;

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

/* workqueue.c */
PyObject *guard_workqueue(PyObject *module, PyObject *args);

/* launch.c */
extern PyTypeObject LaunchType;
PyObject *configure(PyObject *kernel, PyObject *request);
PyObject *launch_indirect(PyObject *module, PyObject *args);
PyObject *repack(PyObject *module, PyObject *args);
bool start_launch(
    Fingerprint *fp, LaunchArguments *launch_args, PyObject *memo, int64_t threads, int64_t form);
