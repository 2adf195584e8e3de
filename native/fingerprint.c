/* Reduces arguments to a fingerprint, and finds the entry for it.
 *
 * Each value adds its class first, and the class fixes how many words follow. So two different
 * lists of arguments cannot give the same words.
 */
#include "native.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/ndarraytypes.h>

#define ARRAY_FLAGS \
    (NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_F_CONTIGUOUS | NPY_ARRAY_ALIGNED | NPY_ARRAY_WRITEABLE)

/* In the place of a class, this says that Python's token stands for the rest of the argument. */
#define TOKEN 0
/* And this, that a tuned argument is left out. */
#define OPEN 1

/* A bool converts to FAILED or ADDED. With UNKNOWN, the parameter's reader is asked for a token. */
typedef enum { FAILED, ADDED, UNKNOWN } Outcome;

static Outcome add_value(
    Fingerprint *fp, PyObject *memo, PyObject *value, PyObject *rule, int depth);

/* Keep a reference to an object until the fingerprint is released. */
static bool hold(Fingerprint *fp, PyObject *object)
{
    if (fp->objects == MAX_OBJECTS)
        return false;
    fp->object[fp->objects++] = Py_NewRef(object);
    return true;
}

/* Add an object by its address. The entry keeps the object alive, so the address is not reused. */
static bool add_identity(Fingerprint *fp, PyObject *object)
{
    return add_word(fp, (uintptr_t)object) && hold(fp, object);
}

/* Add an object that is compared by equality. */
bool add_object(Fingerprint *fp, PyObject *object)
{
    Py_hash_t hash = PyObject_Hash(object);
    mix(fp, hash);
    return hash != -1 && hold(fp, object);
}

/* Add the token that a Python function returns for a value. */
static bool add_token(Fingerprint *fp, PyObject *reader, PyObject *value)
{
    PyObject *token = PyObject_CallOneArg(reader, value);
    bool added = token && add_object(fp, token);
    Py_XDECREF(token);
    return added;
}

/* Add the power of two that a size rounds up to, as `rounded_sizes` in Python does. */
static bool add_size(Fingerprint *fp, int64_t size)
{
    int bits = size > 0;
    uint64_t rest = size > 0 ? size - 1 : 0;
    for (int step = 32; step; step /= 2)
        if (rest >> step)
            rest >>= step, bits += step;
    return add_word(fp, bits + rest);
}

/* Add the extents that are specialized. `axes` is a tuple of axes, or True for all of them. */
bool add_extents(Fingerprint *fp, PyObject *axes, const int64_t *shape, Py_ssize_t ndim)
{
    for (Py_ssize_t axis = 0; fp->has_sizes && axis < ndim; axis++)
        if (!add_size(fp, shape[axis]))
            return false;
    for (Py_ssize_t i = 0; i < (axes == Py_True ? ndim : PyTuple_GET_SIZE(axes)); i++) {
        Py_ssize_t axis = axes == Py_True ? i : PyLong_AsSsize_t(AT(axes, i));
        if (axis < -ndim || axis >= ndim || !add_word(fp, shape[axis < 0 ? axis + ndim : axis]))
            return false;
    }
    return true;
}

/* Add whether an integer is signed and small, and its value if it is a constant. */
static bool add_integer(Fingerprint *fp, int form, int64_t bits, bool by_value)
{
    LaunchArguments *launch_args = fp->launch_args;
    bool is_small = launch_args && bits >= 0 && bits < launch_args->limits->small;
    return add_word(fp, form << 1 | is_small) && (!by_value || add_word(fp, bits)) &&
           (by_value || !fp->has_sizes || add_size(fp, bits)) &&
           (!launch_args || add_number(launch_args, (Number){form, .integer = bits}));
}

/* A constant float is compared by its bits, so 0.0 and -0.0 differ, and a NaN matches itself. */
static bool add_real(Fingerprint *fp, double real, bool by_value)
{
    Number number = {REAL, .real = real};
    return (!by_value || add_word(fp, number.integer)) &&
           (!fp->launch_args || add_number(fp->launch_args, number));
}

/* Add a Python int as an int64 if it fits, and else as a uint64. */
static bool add_int(Fingerprint *fp, PyObject *value, bool by_value)
{
    int overflow;
    int64_t bits = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow)
        bits = PyLong_AsUnsignedLongLong(value);
    return !(overflow && PyErr_Occurred()) &&
           add_integer(fp, overflow ? UNSIGNED : SIGNED, bits, by_value);
}

/* Add a NumPy scalar with this type code. Its value follows the header of the object. */
static Outcome add_scalar(Fingerprint *fp, PyObject *value, int code, bool by_value)
{
    const void *at = value + 1;
    const float *single = at;
    const double *wide = at;
    switch (code) {
    case 'b': return add_integer(fp, SIGNED, *(const int8_t *)at, by_value);
    case 'h': return add_integer(fp, SIGNED, *(const int16_t *)at, by_value);
    case 'i': return add_integer(fp, SIGNED, *(const int32_t *)at, by_value);
    case 'l': return add_integer(fp, SIGNED, *(const long *)at, by_value);
    case 'q': return add_integer(fp, SIGNED, *(const int64_t *)at, by_value);
    case '?':
    case 'B': return add_integer(fp, UNSIGNED, *(const uint8_t *)at, by_value);
    case 'e': /* A kernel takes a float16 as its bits. */
    case 'H': return add_integer(fp, UNSIGNED, *(const uint16_t *)at, by_value);
    case 'I': return add_integer(fp, UNSIGNED, *(const uint32_t *)at, by_value);
    case 'L': return add_integer(fp, UNSIGNED, *(const unsigned long *)at, by_value);
    case 'Q': return add_integer(fp, UNSIGNED, *(const uint64_t *)at, by_value);
    case 'd': return add_real(fp, wide[0], by_value);
    case 'D': return add_real(fp, wide[0], by_value) && add_real(fp, wide[1], by_value);
    }
    /* A float32 is compared by its own bits, since widening can make two different NaNs equal. */
    for (int part = 0; part < (code == 'F' ? 2 : 1); part++) {
        uint32_t bits;
        memcpy(&bits, single + part, sizeof bits);
        if ((by_value && !add_word(fp, bits)) || !add_real(fp, single[part], false))
            return FAILED;
    }
    return ADDED;
}

/* Add a NumPy array's dimensions, flags and dtype, and its specialized extents. */
static bool add_array(Fingerprint *fp, PyArrayObject *array, PyObject *axes)
{
    _Static_assert(sizeof(npy_intp) == sizeof(int64_t), "extents are read as 64-bit numbers");
    int ndim = PyArray_NDIM(array);
    return !fp->launch_args && /* Only Python can copy a host array to the device. */
           add_word(fp, (uint64_t)ndim << 32 | (PyArray_FLAGS(array) & ARRAY_FLAGS)) &&
           add_object(fp, (PyObject *)PyArray_DESCR(array)) &&
           add_extents(fp, axes, (const int64_t *)PyArray_DIMS(array), ndim);
}

/* Add the length and the items of a tuple or list. */
static Outcome add_items(
    Fingerprint *fp, PyObject *memo, PyObject *value, PyObject *rule, int depth)
{
    /* A list is copied, since it could change while its items are read. */
    PyObject *items = PyList_Check(value) ? PyList_AsTuple(value) : Py_NewRef(value);
    Outcome outcome = items && depth < MAX_DEPTH && add_word(fp, PyTuple_GET_SIZE(items));
    for (Py_ssize_t i = 0; outcome == ADDED && i < PyTuple_GET_SIZE(items); i++)
        outcome = add_value(fp, memo, AT(items, i), rule, depth + 1);
    Py_XDECREF(items);
    return outcome;
}

/* Add a value by its kind, which is what `classify` in fast_path.py has made of its class. */
static Outcome add_kind(
    Fingerprint *fp, PyObject *memo, PyObject *kind, PyObject *value, PyObject *rule, int depth)
{
    int code = PyBytes_Check(kind) ? *PyBytes_AS_STRING(kind) : 0;
    bool is_array = code == '[' || PyTuple_Check(kind);
    bool by_value = AT(rule, BY_VALUE) == Py_True;
    PyObject *axes = AT(rule, AXES);
    if (kind == Py_None || (is_array && by_value) || (!is_array && PyObject_IsTrue(axes)))
        return UNKNOWN;
    if (!add_identity(fp, (PyObject *)Py_TYPE(value)))
        return FAILED;
    switch (code) {
    case '[': return add_array(fp, (PyArrayObject *)value, axes);
    case '(': return add_items(fp, memo, value, rule, depth);
    case '@': return add_identity(fp, value);
    case '=': return add_object(fp, value);
    case 0: break;
    default: return add_scalar(fp, value, code, by_value);
    }
    if (is_array)
        return fp->launch_args && add_foreign_array(fp, value, kind, axes);
    return add_token(fp, kind, value);
}

/* Add an argument, or an item of one. Python's own classes are handled here, the rest by kind. */
static Outcome add_value(
    Fingerprint *fp, PyObject *memo, PyObject *value, PyObject *rule, int depth)
{
    PyTypeObject *type = Py_TYPE(value);
    bool by_value = AT(rule, BY_VALUE) == Py_True;
    uintptr_t tag = (uintptr_t)type; /* These classes are never freed. */
    if ((PyObject *)type == AT(memo, ARRAY_CLASS) && !by_value) /* The commonest needs no lookup. */
        return add_word(fp, tag) && add_array(fp, (PyArrayObject *)value, AT(rule, AXES));
    if (type->tp_base == &DeviceArrayBaseType && !by_value)
        return fp->launch_args && add_word(fp, (uintptr_t)&DeviceArrayBaseType) &&
               add_own_array(fp, value, AT(rule, AXES));
    if (type == &PyLong_Type || type == &PyBool_Type)
        return add_word(fp, tag) && add_int(fp, value, by_value);
    if (type == &PyFloat_Type)
        return add_word(fp, tag) && add_real(fp, PyFloat_AS_DOUBLE(value), by_value);
    if (type == &PyComplex_Type)
        return add_word(fp, tag) && add_real(fp, PyComplex_RealAsDouble(value), by_value) &&
               add_real(fp, PyComplex_ImagAsDouble(value), by_value);
    if (value == Py_None || type == &PyUnicode_Type || type == &PyBytes_Type)
        return add_word(fp, tag) && (!by_value || add_object(fp, value));
    if (type == &PyTuple_Type || (type == &PyList_Type && by_value))
        return add_word(fp, tag) ? add_items(fp, memo, value, rule, depth) : FAILED;

    PyObject *kinds = AT(memo, KINDS);
    PyObject *kind = item_of(kinds, (PyObject *)type);
    if (!kind && !PyErr_Occurred())
        kind = PyObject_GetItem(kinds, (PyObject *)type); /* This has Python classify it. */
    /* That ran Python code, which could have given the value another class. */
    Outcome outcome =
        kind && type == Py_TYPE(value) ? add_kind(fp, memo, kind, value, rule, depth) : FAILED;
    Py_XDECREF(kind);
    return outcome;
}

/* Whether a call leaves its tuned arguments out. */
bool is_open(PyObject *memo, PyObject *const *values)
{
    PyObject *left_out = AT(memo, LEFT_OUT);
    for (Py_ssize_t i = 0; left_out != Py_None && i < PyTuple_GET_SIZE(AT(memo, RULES)); i++)
        if (values[i] == left_out)
            return true;
    return false;
}

/* Add one value for each parameter, by that parameter's rule. */
bool add_arguments(Fingerprint *fp, PyObject *memo, PyObject *const *values)
{
    PyObject *rules = AT(memo, RULES);
    LaunchArguments *launch_args = fp->launch_args;
    bool has_gaps = is_open(memo, values);
    fp->has_sizes |= has_gaps;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(rules); i++) {
        PyObject *rule = AT(rules, i), *reader = AT(rule, READER);
        Outcome outcome = has_gaps && values[i] == AT(memo, LEFT_OUT)
                              ? add_word(fp, OPEN)
                              : add_value(fp, memo, values[i], rule, 0);
        if (outcome == UNKNOWN) {
            /* A token would not tell the sizes of the arrays in a tuple. */
            bool hides_sizes =
                fp->has_sizes && PyTuple_Check(values[i]) && AT(rule, BY_VALUE) != Py_True;
            outcome = reader != Py_None && !hides_sizes && add_word(fp, TOKEN) &&
                      add_token(fp, reader, values[i]);
            if (launch_args)
                launch_args->numbers = launch_args->first[i];
        }
        if (outcome == FAILED)
            return false;
        if (launch_args)
            launch_args->first[i + 1] = launch_args->numbers;
    }
    return true;
}

/* Whether an entry has this fingerprint. The hash is compared too, because it changes when the
 * fields of a dtype are renamed in place. */
static bool matches(const Fingerprint *fp, PyObject *entry)
{
    PyObject *words = AT(entry, WORDS), *objects = AT(entry, OBJECTS);
    Py_ssize_t size = fp->words * sizeof(uint64_t);
    bool same = PyLong_AsUnsignedLongLongMask(AT(entry, HASH)) == fp->hash &&
                PyBytes_GET_SIZE(words) == size && PyTuple_GET_SIZE(objects) == fp->objects &&
                !memcmp(PyBytes_AS_STRING(words), fp->word, size);
    for (int i = 0; same && i < fp->objects; i++)
        same = AT(objects, i) == fp->object[i] ||
               PyObject_RichCompareBool(AT(objects, i), fp->object[i], Py_EQ) == 1;
    return same;
}

/* Return a new reference to the entry for a fingerprint, or NULL. The table is a list of tuples of
 * entries, and its length is a power of two. */
PyObject *find_entry(const Fingerprint *fp, PyObject *memo)
{
    PyObject *table = AT(memo, TABLE), *bucket, *found = NULL;
    Py_BEGIN_CRITICAL_SECTION(table);
    bucket = Py_NewRef(PyList_GET_ITEM(table, fp->hash & (PyList_GET_SIZE(table) - 1)));
    Py_END_CRITICAL_SECTION();
    for (Py_ssize_t i = 0; !found && i < PyTuple_GET_SIZE(bucket); i++) {
        if (matches(fp, AT(bucket, i)))
            found = Py_NewRef(AT(bucket, i));
        else if (PyErr_Occurred())
            break;
    }
    Py_DECREF(bucket);
    return found;
}
