/* The part of a fingerprint, and the kernel parameters, that come from an array on a GPU. */
#include "native.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION /* It fixes where a dtype keeps its size. */
#include <numpy/ndarraytypes.h>

/* The items of a `Source`, and of what its `view` gives (warmjit/_cuda_driver/resident.py). */
enum { VIEW, STREAM, COUNTS_BYTES };
enum { ADDRESS, SHAPE, STRIDES, DTYPE, DEVICE, VIEW_SIZE };

/* Larger extents and strides are left to Python, whose sums cannot overflow. */
#define LARGEST ((int64_t)1 << 48)

typedef struct {
    int64_t address, device, itemsize;
    int64_t shape[MAX_DIMENSIONS], strides[MAX_DIMENSIONS]; /* Strides count items. */
    Py_ssize_t ndim;
    bool is_empty, is_contiguous;
} Array;

static bool read_one(PyObject *given, int64_t *number, int64_t limit)
{
    int overflow;
    if (!PyLong_Check(given)) /* So no code runs that could change a list under its reader. */
        return false;
    *number = PyLong_AsLongLongAndOverflow(given, &overflow);
    return !overflow && -limit < *number && *number < limit;
}

/* Gives their count, or -1. */
static Py_ssize_t read_all(PyObject *given, int64_t *numbers)
{
    if ((!PyTuple_Check(given) && !PyList_Check(given)) || Py_SIZE(given) > MAX_DIMENSIONS)
        return -1;
    for (Py_ssize_t i = 0; i < Py_SIZE(given); i++)
        if (!read_one(PySequence_Fast_GET_ITEM(given, i), numbers + i, LARGEST))
            return -1;
    return Py_SIZE(given);
}

static bool read_view(Array *array, PyObject *view, bool counts_bytes)
{
    if (!PyTuple_Check(view) || PyTuple_GET_SIZE(view) != VIEW_SIZE)
        return false;
    array->itemsize = ((PyArray_Descr *)AT(view, DTYPE))->elsize;
    array->ndim = read_all(AT(view, SHAPE), array->shape);
    if (array->ndim < 0 || read_all(AT(view, STRIDES), array->strides) != array->ndim ||
        !array->itemsize || !read_one(AT(view, ADDRESS), &array->address, INT64_MAX) ||
        !read_one(AT(view, DEVICE), &array->device, INT32_MAX))
        return false;

    int64_t compact[MAX_DIMENSIONS], size = 1;
    bool in_order = true;
    for (Py_ssize_t axis = array->ndim; axis--;) {
        int64_t *stride = &array->strides[axis];
        if (counts_bytes && *stride != array->itemsize && *stride % array->itemsize)
            return false;
        if (counts_bytes) /* Dividing is slow. */
            *stride = *stride == array->itemsize ? 1 : *stride / array->itemsize;
        in_order &= array->shape[axis] == 1 || *stride == size;
        compact[axis] = size;
        if (__builtin_mul_overflow(size, array->shape[axis], &size) || size >= LARGEST)
            return false;
    }
    array->is_empty = !size;
    array->is_contiguous = in_order || !size;
    for (Py_ssize_t axis = 0; array->is_contiguous && axis < array->ndim; axis++)
        array->strides[axis] = compact[axis];
    return true;
}

/* All that a kernel could assume: its order, its size, its alignment, and what it overlaps. */
static bool add_facts(Print *print, const Array *array)
{
    Cargo *cargo = print->cargo;
    uint64_t low = array->address, high = low + array->itemsize, overlaps = 0;
    int64_t reach = 0, longest = 0;
    for (Py_ssize_t axis = 0; axis < array->ndim; axis++) {
        int64_t stride = array->strides[axis], extent = array->shape[axis], distance;
        if (__builtin_mul_overflow(llabs(stride), Py_MAX(extent - 1, 1), &distance) ||
            distance >= LARGEST)
            return false;
        reach += distance;
        longest = Py_MAX(longest, extent);
        if (extent > 1)
            *(stride < 0 ? &low : &high) += (stride < 0 ? -distance : distance) * array->itemsize;
    }
    if (array->is_empty)
        low = high = 0;
    if (cargo->arrays == MAX_ARRAYS)
        return false;
    for (int i = 0; i < cargo->arrays; i++)
        overlaps |= (uint64_t)(low < cargo->span[i].high && cargo->span[i].low < high) << i;
    cargo->span[cargo->arrays].low = low;
    cargo->span[cargo->arrays++].high = high;

    uint64_t bits = array->address | cargo->limits->alignment, alignment = bits & -bits;
    bool is_small = Py_MAX(reach, longest) < cargo->limits->small;
    bool is_null = !array->address && !array->is_empty;
    uint64_t flags = is_null << 2 | is_small << 1 | array->is_contiguous;
    return add_word(print, alignment << 16 | array->ndim << 8 | flags) && add_word(print, overlaps);
}

/* Its address, extents and strides. In C order, the kernel knows the last stride. */
static bool add_parameters(Cargo *cargo, const Array *array)
{
    bool added = add_number(cargo, (Number){UNSIGNED, .integer = array->address});
    for (Py_ssize_t axis = 0; axis < array->ndim; axis++)
        added &= add_number(cargo, (Number){SIGNED, .integer = array->shape[axis]});
    for (Py_ssize_t axis = 0; axis < array->ndim - array->is_contiguous; axis++)
        added &= add_number(cargo, (Number){SIGNED, .integer = array->strides[axis]});
    return added;
}

/* Joining two streams is Python's work. */
static bool shares_stream(Cargo *cargo, PyObject *ask, PyObject *device)
{
    if (ask == cargo->asked)
        return true;
    PyObject *answer = ask == Py_None ? NULL : PyObject_CallOneArg(ask, device);
    void *stream = answer ? PyLong_AsVoidPtr(answer) : NULL;
    Py_XDECREF(answer);
    bool shares = !PyErr_Occurred() && (!cargo->asked || stream == cargo->stream);
    cargo->asked = ask;
    cargo->stream = stream;
    return shares;
}

bool add_device_array(Print *print, PyObject *value, PyObject *kind, PyObject *axes)
{
    Array array;
    PyObject *view = PyObject_CallOneArg(AT(kind, VIEW), value);
    bool added = view && read_view(&array, view, AT(kind, COUNTS_BYTES) == Py_True) &&
                 add_object(print, AT(view, DTYPE)) && add_word(print, array.device) &&
                 add_facts(print, &array) && add_extents(print, axes, array.shape, array.ndim) &&
                 add_parameters(print->cargo, &array) &&
                 shares_stream(print->cargo, AT(kind, STREAM), AT(view, DEVICE));
    Py_XDECREF(view);
    return added;
}
