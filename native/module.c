/* The module, and the base classes through which calls and launches reach it. */
#include "native.h"

/* Increase this, here and in warmjit/_base/native.py, when data that C and Python share changes. */
#define INTERFACE 8

PyObject *call_name, *configure_name, *direct_name;
ATOMIC int64_t epoch;
ATOMIC bool is_paused;

static PyObject *next_epoch(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    epoch++;
    Py_RETURN_NONE;
}

static PyObject *set_paused(PyObject *Py_UNUSED(module), PyObject *flag)
{
    is_paused = flag == Py_True;
    Py_RETURN_NONE;
}

static PyObject *get_epoch(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return PyLong_FromLongLong(epoch);
}

static PyObject *get_memo(PyObject *self, void *Py_UNUSED(closure))
{
    PyObject *memo = memo_of((JittedBase *)self);
    return memo ? memo : Py_NewRef(Py_None);
}

/* Set the memo. With None, every call goes to Python. */
static int set_memo(PyObject *self, PyObject *memo, void *Py_UNUSED(closure))
{
    if (!memo || (memo != Py_None && (!PyTuple_Check(memo) || Py_SIZE(memo) != MEMO_SIZE))) {
        PyErr_SetString(PyExc_TypeError, "this is not a memo");
        return -1;
    }
    Py_BEGIN_CRITICAL_SECTION(self);
    ((JittedBase *)self)->vectorcall = call;
    Py_XSETREF(((JittedBase *)self)->memo, memo == Py_None ? NULL : Py_NewRef(memo));
    Py_END_CRITICAL_SECTION();
    return 0;
}

static int traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((JittedBase *)self)->memo);
    return 0;
}

static int clear(PyObject *self)
{
    Py_CLEAR(((JittedBase *)self)->memo);
    return 0;
}

static void dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyGetSetDef attributes[] = {{"_memo", get_memo, set_memo, NULL, NULL}, {0}};

PyTypeObject JittedBaseType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "warmjit._base._native.JittedBase",
    .tp_basicsize = sizeof(JittedBase),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_getset = attributes,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_dealloc = dealloc,
};

static PyTypeObject DispatcherBaseType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "warmjit._base._native.DispatcherBase",
    .tp_base = &JittedBaseType,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(JittedBase, vectorcall),
    .tp_call = PyVectorcall_Call,
};

static PyMappingMethods subscripting = {.mp_subscript = configure};

static PyTypeObject KernelBaseType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "warmjit._base._native.KernelBase",
    .tp_base = &JittedBaseType,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_as_mapping = &subscripting,
};

static PyMethodDef functions[] = {
    {"fingerprint", get_fingerprint, METH_VARARGS, NULL},
    {"launch_indirect", launch_indirect, METH_VARARGS, NULL},
    {"repack", repack, METH_VARARGS, NULL},
    {"hash_contents", hash_contents, METH_VARARGS, NULL},
    {"guard_workqueue", guard_workqueue, METH_VARARGS, NULL},
    {"epoch", get_epoch, METH_NOARGS, NULL},
    {"next_epoch", next_epoch, METH_NOARGS, NULL},
    {"set_paused", set_paused, METH_O, NULL},
#ifdef __GLIBC__
    {"unlink_on_success", unlink_on_success, METH_O, NULL},
#endif
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "warmjit._base._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void)
{
    JittedBaseType.tp_new = PyBaseObject_Type.tp_new; /* Unpickling calls `object.__new__`. */
    call_name = PyUnicode_InternFromString("_call");
    configure_name = PyUnicode_InternFromString("_configure");
    direct_name = PyUnicode_InternFromString("_direct");
    bool has_names = call_name && configure_name && direct_name;
    PyObject *module = has_names ? PyModule_Create(&definition) : NULL;
    if (module && (PyType_Ready(&LaunchType) || PyModule_AddType(module, &DispatcherBaseType) ||
                   PyModule_AddType(module, &KernelBaseType) ||
                   PyModule_AddType(module, &DeviceArrayBaseType) ||
                   PyModule_AddIntMacro(module, INTERFACE)))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED))
        Py_CLEAR(module);
#endif
    return module;
}
