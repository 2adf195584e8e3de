/* Checks quickly whether any of thousands of containers and functions has changed. */
#include "native.h"

static int add_address(PyObject *object, void *hash)
{
    *(uint64_t *)hash = mixed(*(uint64_t *)hash, (uintptr_t)object);
    return 0;
}

/* Hash the address of each object that the containers hold, and of each function's code and
 * defaults. The caller keeps those objects alive, so that no address can be reused. */
PyObject *hash_contents(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *containers, *functions;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &containers, &PyTuple_Type, &functions))
        return NULL;
    uint64_t hash = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(containers); i++) {
        PyObject *container = AT(containers, i);
        add_address(container, &hash);
        Py_BEGIN_CRITICAL_SECTION(container);
        if (PyObject_IS_GC(container))
            Py_TYPE(container)->tp_traverse(container, add_address, &hash);
        Py_END_CRITICAL_SECTION();
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(functions); i++) {
        PyObject *function = AT(functions, i);
        if (!PyFunction_Check(function))
            return PyErr_Format(PyExc_TypeError, "%R is not a Python function", function);
        add_address(PyFunction_GET_CODE(function), &hash);
        add_address(PyFunction_GET_DEFAULTS(function), &hash);
    }
    return PyLong_FromUnsignedLongLong(hash);
}
