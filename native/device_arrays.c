/* Adds an array on a GPU to a fingerprint, and to a kernel's parameters. */
#include "native.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION /* It fixes where a dtype keeps its size. */
#include <numpy/ndarraytypes.h>

/* The items of an `ArrayReader` and of `ViewFields`, from warmjit/_driver/runtime/views.py. */
enum { VIEW, STREAM, COUNTS_BYTES };
enum { ADDRESS, SHAPE, STRIDES, DTYPE, DEVICE, VIEW_SIZE };

/* Larger extents and strides are left to Python, whose sums cannot overflow. */
#define LARGEST ((int64_t)1 << 48)

typedef struct {
    int64_t address, device, ndim;
    int64_t largest;    /* The largest of its extents and its span, in items. */
    uint64_t low, high; /* The address of its lowest byte, and that after its highest. */
    bool is_empty, is_contiguous, interleaves;
    int64_t layout[2 * MAX_DIMENSIONS]; /* The extents, and then the strides in items. */
} Array;

/* The base of warmjit's own device arrays. Their layout never changes, so it is read only once. */
typedef struct {
    PyObject_HEAD
    PyObject *view;
    bool is_read; /* If `array` could not be filled in, launches are left to Python. */
    int64_t epoch;
    Array array;
} DeviceArrayBase;

/* Read an integer whose magnitude is below `limit`. */
static bool read_one(PyObject *given, int64_t *number, int64_t limit)
{
    int overflow;
    /* Converting any other object could run code that changes the list being read. */
    if (!PyLong_Check(given))
        return false;
    *number = PyLong_AsLongLongAndOverflow(given, &overflow);
    return !overflow && -limit < *number && *number < limit;
}

/* Read a tuple or list of integers. Return their count, or -1. */
static Py_ssize_t read_all(PyObject *given, int64_t *numbers)
{
    if (!PyTuple_Check(given) && !PyList_Check(given))
        return -1;
    Py_ssize_t count;
    Py_BEGIN_CRITICAL_SECTION(given);
    count = Py_SIZE(given) > MAX_DIMENSIONS ? -1 : Py_SIZE(given);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_one(PySequence_Fast_GET_ITEM(given, i), numbers + i, LARGEST))
            count = -1;
    Py_END_CRITICAL_SECTION();
    return count;
}

/* Multiply two numbers, or return false if the product's magnitude would reach LARGEST. A double
 * cannot overflow here, and is exact well past that limit. */
static bool multiply(int64_t a, int64_t b, int64_t *product)
{
    if (fabs((double)a * (double)b) >= (double)LARGEST)
        return false;
    *product = a * b;
    return true;
}

/* Convert the strides to items. An array in C order gets the strides that follow from its shape,
 * whatever it claimed. */
static bool normalize_strides(Array *array, int64_t unit)
{
    int64_t *shape = array->layout, *strides = shape + array->ndim;
    int64_t compact[MAX_DIMENSIONS], size = 1;
    bool in_order = true;
    for (Py_ssize_t axis = array->ndim; axis--;) {
        if (strides[axis] != unit && strides[axis] % unit)
            return false;
        strides[axis] = strides[axis] == unit ? 1 : strides[axis] / unit; /* Dividing is slow. */
        in_order &= shape[axis] == 1 || strides[axis] == size;
        compact[axis] = size;
        if (!multiply(size, shape[axis], &size))
            return false;
    }
    array->is_empty = !size;
    array->is_contiguous = in_order || !size;
    for (Py_ssize_t axis = 0; array->is_contiguous && axis < array->ndim; axis++)
        strides[axis] = compact[axis];
    return true;
}

/* Fill in `low`, `high` and `largest`. Return false if the array is too large for that. */
static bool measure(Array *array, uint64_t itemsize)
{
    const int64_t *shape = array->layout, *strides = shape + array->ndim;
    int64_t reach = 0, longest = 0, distance;
    array->low = array->address;
    array->high = array->address + itemsize;
    for (Py_ssize_t axis = 0; axis < array->ndim; axis++) {
        if (!multiply(llabs(strides[axis]), Py_MAX(shape[axis] - 1, 1), &distance))
            return false;
        reach += distance;
        longest = Py_MAX(longest, shape[axis]);
        if (shape[axis] > 1 && strides[axis] < 0)
            array->low -= distance * itemsize;
        else if (shape[axis] > 1)
            array->high += distance * itemsize;
    }
    array->largest = Py_MAX(reach, longest);
    if (array->is_empty)
        array->low = array->high = 0;
    return true;
}

/* Whether some stride fails to clear the axes with shorter strides, so that items could overlap.
 * `measure` has made sure that the sums cannot overflow. */
static bool interleaves(const Array *array)
{
    const int64_t *shape = array->layout, *strides = shape + array->ndim;
    for (Py_ssize_t axis = 0; axis < array->ndim; axis++) {
        int64_t stride = llabs(strides[axis]), reach = 0;
        for (Py_ssize_t other = 0; other < array->ndim; other++)
            if (other != axis && llabs(strides[other]) <= stride)
                reach += llabs(strides[other]) * (shape[other] - 1);
        if (shape[axis] > 1 && stride <= reach)
            return true;
    }
    return false;
}

/* Fill in an array from its `ViewFields`. A failure sets no exception. */
static bool read_view(Array *array, PyObject *view, bool counts_bytes)
{
    if (!PyTuple_Check(view) || PyTuple_GET_SIZE(view) != VIEW_SIZE)
        return false;
    int64_t itemsize = ((PyArray_Descr *)AT(view, DTYPE))->elsize;
    array->ndim = read_all(AT(view, SHAPE), array->layout);
    bool is_read = itemsize && array->ndim >= 0 &&
                   read_all(AT(view, STRIDES), array->layout + array->ndim) == array->ndim &&
                   read_one(AT(view, ADDRESS), &array->address, INT64_MAX) &&
                   read_one(AT(view, DEVICE), &array->device, INT32_MAX) &&
                   normalize_strides(array, counts_bytes ? itemsize : 1) &&
                   measure(array, itemsize);
    array->interleaves = is_read && !array->is_contiguous && interleaves(array);
    return is_read;
}

/* Add all that Python or a guard could rely on: the array's order, size and alignment, and which
 * earlier arrays it overlaps. */
static bool add_facts(Fingerprint *fp, const Array *array)
{
    LaunchArguments *launch_args = fp->launch_args;
    if (launch_args->arrays == MAX_ARRAYS)
        return false;
    uint64_t overlaps = 0;
    for (int i = 0; i < launch_args->arrays; i++)
        overlaps |= (uint64_t)(array->low < launch_args->span[i].high &&
                               launch_args->span[i].low < array->high) << i;
    launch_args->device = array->device;
    launch_args->span[launch_args->arrays].low = array->low;
    launch_args->span[launch_args->arrays++].high = array->high;

    uint64_t bits = array->address | launch_args->limits->alignment, alignment = bits & -bits;
    bool is_small = array->largest < launch_args->limits->small;
    int flags = array->interleaves << 4 | !array->address << 3 | array->is_empty << 2 |
                is_small << 1 | array->is_contiguous;
    uint64_t word = (uint64_t)array->device << 32 | alignment << 16 | array->ndim << 8 | flags;
    return add_word(fp, word) && add_word(fp, overlaps);
}

/* Add the array's address, extents and strides. In C order, the kernel knows the last stride. */
static bool add_parameters(LaunchArguments *launch_args, const Array *array)
{
    bool added = add_number(launch_args, (Number){UNSIGNED, .integer = array->address});
    for (Py_ssize_t i = 0; i < 2 * array->ndim - array->is_contiguous; i++)
        added &= add_number(launch_args, (Number){SIGNED, .integer = array->layout[i]});
    return added;
}

/* Whether an array belongs to the same stream as the earlier ones. Only Python can order two. */
static bool shares_stream(LaunchArguments *launch_args, PyObject *get_stream, PyObject *device)
{
    if (get_stream == launch_args->stream_getter)
        return true;
    void *stream = NULL;
    if (get_stream != Py_None) {
        PyObject *answer = PyObject_CallOneArg(get_stream, device);
        stream = answer ? PyLong_AsVoidPtr(answer) : NULL;
        Py_XDECREF(answer);
        if (PyErr_Occurred())
            return false;
    }
    bool shares = !launch_args->stream_getter || stream == launch_args->stream;
    launch_args->stream_getter = get_stream;
    launch_args->stream = stream;
    return shares;
}

/* Add an array to the fingerprint and to the parameters, and check its stream. */
static bool add_all(
    Fingerprint *fp, const Array *array, PyObject *view, PyObject *get_stream, PyObject *axes)
{
    return add_facts(fp, array) && add_extents(fp, axes, array->layout, array->ndim) &&
           add_parameters(fp->launch_args, array) && add_object(fp, AT(view, DTYPE)) &&
           shares_stream(fp->launch_args, get_stream, AT(view, DEVICE));
}

/* Add another library's array, whose layout is read again at each launch. */
bool add_foreign_array(Fingerprint *fp, PyObject *value, PyObject *array_reader, PyObject *axes)
{
    Array array;
    PyObject *view = PyObject_CallOneArg(AT(array_reader, VIEW), value);
    bool added = view && read_view(&array, view, AT(array_reader, COUNTS_BYTES) == Py_True) &&
                 add_all(fp, &array, view, AT(array_reader, STREAM), axes);
    Py_XDECREF(view);
    return added;
}

/* Add one of warmjit's own arrays. Python must report one from before a shutdown or a fork. */
bool add_own_array(Fingerprint *fp, PyObject *value, PyObject *axes)
{
    DeviceArrayBase *own = (DeviceArrayBase *)value;
    return own->is_read && own->epoch == epoch &&
           add_all(fp, &own->array, own->view, Py_None, axes);
}

static PyObject *get_view(PyObject *self, void *Py_UNUSED(closure))
{
    PyObject *view = ((DeviceArrayBase *)self)->view;
    return view ? Py_NewRef(view) : PyErr_Format(PyExc_AttributeError, "it has no view yet");
}

static int set_view(PyObject *object, PyObject *view, void *Py_UNUSED(closure))
{
    DeviceArrayBase *self = (DeviceArrayBase *)object;
    if (!view || self->view) {
        PyErr_SetString(PyExc_AttributeError, "an array's view cannot change");
        return -1;
    }
    self->view = Py_NewRef(view);
    self->epoch = epoch;
    self->is_read = read_view(&self->array, view, true);
    return 0;
}

static void dealloc(PyObject *self)
{
    Py_XDECREF(((DeviceArrayBase *)self)->view);
    Py_TYPE(self)->tp_free(self);
}

static PyGetSetDef attributes[] = {{"_view", get_view, set_view, NULL, NULL}, {0}};

PyTypeObject DeviceArrayBaseType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "warmjit._base._native.DeviceArrayBase",
    .tp_basicsize = sizeof(DeviceArrayBase),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_getset = attributes,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = dealloc,
};
