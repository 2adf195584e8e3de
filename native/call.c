/* Binds arguments to parameters, and calls CPU functions. */
#include "native.h"

/* Bind each keyword argument to one of the parameters from `first` up to `named`. Return false if
 * a keyword is unknown, or if its parameter is bound already. */
static bool bind_keywords(Bound *bound, PyObject *names, Py_ssize_t first, Py_ssize_t named,
                          PyObject *const *values, PyObject *kwnames)
{
    for (Py_ssize_t k = 0; kwnames && k < PyTuple_GET_SIZE(kwnames); k++) {
        PyObject *name = AT(kwnames, k);
        Py_ssize_t i = first;
        while (i < named && AT(names, i) != name) /* Names in source code are interned. */
            i++;
        if (i == named && PyUnicode_CheckExact(name))
            for (i = first; i < named && PyUnicode_Compare(AT(names, i), name);)
                i++;
        if (i == named || bound->owned[i])
            return false;
        bound->owned[i] = Py_NewRef(values[k]);
    }
    return true;
}

/* Return a new reference to a parameter's default, or NULL. Defaults are read at each call, as
 * Python reads them, which is without a lock. */
static PyObject *default_of(PyObject *function, PyObject *name, Py_ssize_t from_end)
{
    if (from_end < 1) {
        PyObject *by_name = Py_XNewRef(PyFunction_GET_KW_DEFAULTS(function));
        PyObject *value = by_name ? item_of(by_name, name) : NULL;
        Py_XDECREF(by_name);
        return value;
    }
    PyObject *defaults = PyFunction_GET_DEFAULTS(function);
    Py_ssize_t index = defaults ? PyTuple_GET_SIZE(defaults) - from_end : -1;
    return index < 0 ? NULL : Py_NewRef(AT(defaults, index));
}

static PyObject *tuple_of(PyObject *const *items, Py_ssize_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
    return tuple;
}

/* Bind a call's arguments in the order of a code object: positional parameters, keyword-only ones,
 * and then `*args`. Return false if they do not fit. */
bool bind_call(
    Bound *bound, PyObject *memo, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    const PyCodeObject *code = (PyCodeObject *)AT(memo, CODE);
    PyObject *names = AT(memo, NAMES);
    Py_ssize_t given = PyVectorcall_NARGS(nargsf), count = PyTuple_GET_SIZE(names);
    Py_ssize_t positional = code->co_argcount, named = positional + code->co_kwonlyargcount;
    bound->count = 0;
    bound->value = args;
    if (count > MAX_PARAMETERS || (given > positional && count == named))
        return false;
    if (given == positional && count == positional && !kwnames)
        return true;

    bound->count = count;
    bound->value = bound->owned;
    for (Py_ssize_t i = 0; i < count; i++)
        bound->owned[i] = i < Py_MIN(given, positional) ? Py_NewRef(args[i]) : NULL;
    bool whole =
        bind_keywords(bound, names, code->co_posonlyargcount, named, args + given, kwnames);
    for (Py_ssize_t i = 0; whole && i < count; i++) {
        if (i == named)
            bound->owned[i] = tuple_of(args + positional, Py_MAX(given - positional, 0));
        else if (!bound->owned[i] && AT(AT(AT(memo, RULES), i), IS_TUNED) == Py_True)
            bound->owned[i] = Py_NewRef(AT(memo, LEFT_OUT));
        else if (!bound->owned[i])
            bound->owned[i] = default_of(AT(memo, FUNCTION), AT(names, i), positional - i);
        whole = bound->owned[i];
    }
    if (!whole)
        release_bound(bound);
    return whole;
}

/* Drop the references that a successful `bind_call` took. */
void release_bound(Bound *bound)
{
    while (bound->count)
        Py_XDECREF(bound->owned[--bound->count]);
}

/* Whether to pass the call on to Python. An ordinary error is cleared, since Python will meet it
 * again and give it a proper message. Only an interrupt or the like stays set. */
bool should_retry(void)
{
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    return true;
}

/* Call an entry's compiled code with the values at the entry's positions. */
static PyObject *run(PyObject *entry, PyObject *const *values)
{
    PyObject *positions = AT(entry, POSITIONS), *passed = PyTuple_New(PyTuple_GET_SIZE(positions));
    if (!passed)
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(positions); i++)
        PyTuple_SET_ITEM(passed, i, Py_NewRef(values[PyLong_AsSsize_t(AT(positions, i))]));
    /* numba's wrappers take a tuple and keywords, and are called here as numba calls them. */
    PyObject *action = AT(entry, ACTION), *result;
    if (PyCFunction_CheckExact(action) &&
        PyCFunction_GET_FLAGS(action) == (METH_VARARGS | METH_KEYWORDS)) {
        PyCFunctionWithKeywords wrapper =
            (PyCFunctionWithKeywords)(void (*)(void))PyCFunction_GET_FUNCTION(action);
        result = wrapper(PyCFunction_GET_SELF(action), passed, NULL);
    } else {
        result = PyObject_Call(action, passed, NULL);
    }
    Py_DECREF(passed);
    return result;
}

/* Return the entry for these values, or NULL. This is not inlined, so that the large fingerprint is
 * off the stack while the function runs and recurses. */
static Py_NO_INLINE PyObject *look_up(PyObject *memo, PyObject *const *values)
{
    Fingerprint fp;
    start_fingerprint(&fp, NULL);
    PyObject *entry = add_arguments(&fp, memo, values) ? find_entry(&fp, memo) : NULL;
    release_fingerprint(&fp);
    return entry;
}

/* Call a dispatcher: through its entry if it has one, and otherwise through its `_call`. */
PyObject *call(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    PyObject *memo = memo_of((JittedBase *)self), *entry = NULL, *result = NULL;
    Bound bound;
    if (memo && bind_call(&bound, memo, args, nargsf, kwnames)) {
        if ((entry = look_up(memo, bound.value)))
            result = run(entry, bound.value);
        release_bound(&bound);
    }
    Py_XDECREF(memo);
    if (entry) {
        Py_DECREF(entry);
        return result;
    }
    PyObject *slow = should_retry() ? PyObject_GetAttr(self, call_name) : NULL;
    result = slow ? PyObject_Vectorcall(slow, args, nargsf, kwnames) : NULL;
    Py_XDECREF(slow);
    return result;
}

/* Return the hash, words and objects under which Python stores an entry for these arguments, or
 * None if they have no fingerprint. */
PyObject *get_fingerprint(PyObject *Py_UNUSED(module), PyObject *args)
{
    JittedBase *jitted;
    PyObject *values;
    long long threads, form;
    if (!PyArg_ParseTuple(
            args, "O!O!LL", &JittedBaseType, &jitted, &PyTuple_Type, &values, &threads, &form))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(values);
    PyObject *memo = memo_of(jitted), *result;
    if (!memo || count != PyTuple_GET_SIZE(AT(memo, NAMES)) || count > MAX_PARAMETERS) {
        Py_XDECREF(memo);
        Py_RETURN_NONE;
    }

    Fingerprint fp;
    LaunchArguments launch_args;
    start_fingerprint(&fp, NULL);
    if ((AT(memo, LIMITS) == Py_None || start_launch(&fp, &launch_args, memo, threads, form)) &&
        add_arguments(&fp, memo, &AT(values, 0)))
        result = Py_BuildValue("Ky#N", (unsigned long long)fp.hash, (char *)fp.word,
                               (Py_ssize_t)(fp.words * sizeof *fp.word),
                               tuple_of(fp.object, fp.objects));
    else
        result = should_retry() ? Py_NewRef(Py_None) : NULL;
    release_fingerprint(&fp);
    Py_DECREF(memo);
    return result;
}
