/* `kernel[grid, block](...)`: reads the geometry, packs the parameters and calls the driver. */
#include "native.h"

/* The result of `kernel[grid, block]`, which launches the kernel when it is called. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    JittedBase *kernel;
    PyObject *weak_references;
    PyObject *compute; /* For `kernel[function]`, that function. The geometry is then not set. */
    int64_t grid[3], block[3], shared;
    PyObject *stream; /* The Stream, or NULL. The next three fields are from its `_direct`. */
    unsigned long long handle;
    long long device, epoch;
    unsigned long long counts; /* The address of an indirect launch's grid, or 0. */
} Launch;

/* All that C needs to launch a kernel, as `CudaModule.launch_descriptor` packs it. It is the action
 * of a kernel's entry. */
typedef struct {
    int (*get_context)(void **context);
    int (*push)(void *context);
    int (*pop)(void **context);
    int (*launch)(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  unsigned shared, void *stream, void **parameters, void **extra);
    void *context, *function;
    int64_t max_threads, reserved, max_shared;
    /* For an indirect launch: the blocks to start, and the address of the overflow flag. */
    int64_t blocks, overflow_flag;
    char codes[]; /* For each number, a letter of the struct module. */
} LaunchDescriptor;

/* The items in the action of an entry for `kernel[function]`. The keywords are the function's. */
enum { DESCRIPTOR, KEYWORDS, FORM };

static bool read_geometry(Launch *self, PyObject *request, const Limits *limits);

static const Limits *limits_of(PyObject *memo)
{
    return (const Limits *)PyBytes_AS_STRING(AT(memo, LIMITS));
}

/* Begin the fingerprint of a launch. `form` keeps three kinds of entry apart. It is 0 for a direct
 * launch that C makes, `Geometry.form` for a launch that Python makes, and the negative of that for
 * an indirect launch that C makes. A launch that is tuned has PLANNED beside `Geometry.form`, and
 * `kernel[function]` has it beside the address of the function's code plus one. */
bool start_launch(
    Fingerprint *fp, LaunchArguments *launch_args, PyObject *memo, int64_t threads, int64_t form)
{
    launch_args->limits = limits_of(memo);
    launch_args->numbers = launch_args->arrays = launch_args->first[0] = 0;
    launch_args->stream = launch_args->stream_getter = NULL;
    start_fingerprint(fp, launch_args);
    fp->has_sizes = form >= PLANNED;
    return add_word(fp, epoch << 1 | (threads < launch_args->limits->small)) && add_word(fp, form);
}

/* Append a value to `buffer` at its type's alignment, advance `*size`, and give true. */
#define PUT(type, value)                                                                   \
    (*size += -*size % sizeof(type), memcpy(buffer + *size, &(type){value}, sizeof(type)), \
     *size += sizeof(type), true)

/* Append a number in the format `code`. Fail if an integer would change its value, since the facts
 * in the fingerprint would then not be true of it. */
static bool put(char *buffer, size_t *size, char code, Number number)
{
    int64_t n = number.integer;
    bool is_huge = number.form == UNSIGNED && n < 0;
    if (number.form == REAL)
        return code == 'd' ? PUT(double, number.real) : code == 'f' && PUT(float, number.real);
    if (is_huge)
        return (code == 'P' || code == 'Q') && PUT(uint64_t, n);
    switch (code) {
    case 'q': return PUT(int64_t, n);
    case 'i': return n == (int32_t)n && PUT(int32_t, n);
    case 'h': return n == (int16_t)n && PUT(int16_t, n);
    case 'b': return n == (int8_t)n && PUT(int8_t, n);
    case 'P':
    case 'Q': return n >= 0 && PUT(uint64_t, n);
    case 'I': return n == (uint32_t)n && PUT(uint32_t, n);
    case 'H': return n == (uint16_t)n && PUT(uint16_t, n);
    case 'B': return n == (uint8_t)n && PUT(uint8_t, n);
    case '?': return n == !!n && PUT(uint8_t, n);
    case 'd': return PUT(double, n);
    case 'f': return PUT(float, n);
    }
    return false;
}

/* Pack the numbers of the arguments at `positions` as the kernel's parameters. */
static bool pack(
    char *buffer, size_t *size, const char *codes, PyObject *positions,
    LaunchArguments *launch_args)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(positions); i++) {
        Py_ssize_t position = PyLong_AsSsize_t(AT(positions, i));
        for (int n = launch_args->first[position]; n < launch_args->first[position + 1]; n++)
            if (!put(buffer, size, *codes++, launch_args->number[n]))
                return false;
    }
    return !*codes;
}

/* Launch an entry's kernel, and return whether that worked. A launch that the driver refuses has
 * not run, so Python can try it again and report the error. */
static bool run(const Launch *self, PyObject *entry, LaunchArguments *launch_args)
{
    PyObject *action = self->compute ? AT(AT(entry, ACTION), DESCRIPTOR) : AT(entry, ACTION);
    const LaunchDescriptor *descriptor = (const LaunchDescriptor *)PyBytes_AS_STRING(action);
    const int64_t *grid = self->grid, *block = self->block;
    int64_t shared = self->shared + descriptor->reserved;
    _Alignas(8) char buffer[(MAX_NUMBERS + 2) * 8];
    size_t size = 0;
    if (block[0] * block[1] * block[2] > descriptor->max_threads ||
        shared > descriptor->max_shared ||
        !pack(buffer, &size, descriptor->codes, AT(entry, POSITIONS), launch_args))
        return false;
    if (self->stream) {
        if (launch_args->stream || launch_args->device != self->device || self->epoch != epoch)
            return false;
        launch_args->stream = (void *)(uintptr_t)self->handle;
    }
    if (!grid[0] || !grid[1] || !grid[2])
        return true;
    if (self->counts) {
        put(buffer, &size, 'P', (Number){UNSIGNED, .integer = self->counts});
        put(buffer, &size, 'P', (Number){UNSIGNED, .integer = descriptor->overflow_flag});
    }

    unsigned width = self->counts ? descriptor->blocks : grid[0];
    /* 1 and 2 are CU_LAUNCH_PARAM_BUFFER_POINTER and CU_LAUNCH_PARAM_BUFFER_SIZE. */
    void *extra[] = {(void *)1, buffer, (void *)2, &size, NULL}, *current;
    int status = descriptor->get_context(&current);
    bool must_switch = !status && current != descriptor->context;
    if (status || (must_switch && descriptor->push(descriptor->context)))
        return false;
    /* The driver blocks while its queue is full. */
    Py_BEGIN_ALLOW_THREADS
    status = descriptor->launch(descriptor->function, width, grid[1], grid[2], block[0], block[1],
                                block[2], shared, launch_args->stream, NULL, size ? extra : NULL);
    Py_END_ALLOW_THREADS
    if (must_switch)
        descriptor->pop(&current);
    return !status;
}

/* Return what `Geometry.form` is for a direct launch. */
static int64_t form_of(const Launch *self)
{
    const int64_t *block = self->block;
    return (((self->shared << 11 | block[0]) << 11 | block[1]) << 7 | block[2]) << 1;
}

/* Call the function of `kernel[function]`, and launch with the geometry that it returns. */
static bool compute_and_run(const Launch *self, PyObject *entry, LaunchArguments *launch_args)
{
    PyObject *action = AT(entry, ACTION);
    const Limits *limits = launch_args->limits;
    Launch computed = {.compute = self->compute};
    int64_t epoch_before = epoch;
    PyObject *request = PyObject_VectorcallDict(self->compute, NULL, 0, AT(action, KEYWORDS));
    bool launched = request && read_geometry(&computed, request, limits) &&
                    form_of(&computed) == PyLong_AsLongLong(AT(action, FORM)) &&
                    computed.grid[0] * computed.block[0] < limits->small &&
                    epoch == epoch_before && !is_paused && run(&computed, entry, launch_args);
    Py_XDECREF(computed.stream);
    Py_XDECREF(request);
    return launched;
}

/* Begin the fingerprint of a call of `kernel[...]`. */
static bool start_direct(const Launch *self, Fingerprint *fp, LaunchArguments *launch_args,
                         PyObject *memo, PyObject *const *values)
{
    if (self->compute) {
        int64_t code = (intptr_t)PyFunction_GET_CODE(self->compute);
        return start_launch(fp, launch_args, memo, 0, PLANNED | code | 1);
    }
    int64_t form = is_open(memo, values) ? PLANNED | form_of(self) : 0;
    return start_launch(fp, launch_args, memo, self->grid[0] * self->block[0], form);
}

/* Return the subscript that stands for a launch: its grid, block, stream and shared bytes. */
static PyObject *request_of(const Launch *self)
{
    if (self->compute)
        return Py_NewRef(self->compute);
    const int64_t *g = self->grid, *b = self->block;
    PyObject *stream = self->stream ? self->stream : Py_None;
    return Py_BuildValue("(LLL)(LLL)OL", g[0], g[1], g[2], b[0], b[1], b[2], stream, self->shared);
}

/* Launch through an entry if there is one, and otherwise through the kernel's `_configure`. */
static PyObject *launch(PyObject *object, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    Launch *self = (Launch *)object;
    PyObject *memo = memo_of(self->kernel), *entry = NULL;
    bool launched = false;
    Bound bound;
    if (memo && !is_paused && bind_call(&bound, memo, args, nargsf, kwnames)) {
        Fingerprint fp;
        LaunchArguments launch_args;
        launched = start_direct(self, &fp, &launch_args, memo, bound.value) &&
                   add_arguments(&fp, memo, bound.value) && (entry = find_entry(&fp, memo)) &&
                   (self->compute ? compute_and_run : run)(self, entry, &launch_args);
        release_fingerprint(&fp);
        release_bound(&bound);
    }
    Py_XDECREF(entry);
    Py_XDECREF(memo);
    if (launched)
        Py_RETURN_NONE;
    if (!should_retry())
        return NULL;
    PyObject *request = request_of(self), *kernel = (PyObject *)self->kernel;
    PyObject *slow = request ? PyObject_CallMethodOneArg(kernel, configure_name, request) : NULL;
    Py_XDECREF(request);
    PyObject *result = slow ? PyObject_Vectorcall(slow, args, nargsf, kwnames) : NULL;
    Py_XDECREF(slow);
    return result;
}

/* Return a new reference to the memo of `jitted`, if that is a kernel and `values` has one item for
 * each of its parameters. Otherwise return NULL. */
static PyObject *kernel_memo(JittedBase *jitted, PyObject *values)
{
    Py_ssize_t count = PyTuple_GET_SIZE(values);
    PyObject *memo = memo_of(jitted);
    if (memo && (AT(memo, LIMITS) == Py_None || count > MAX_PARAMETERS ||
                 count != PyTuple_GET_SIZE(AT(memo, NAMES))))
        Py_CLEAR(memo);
    return memo;
}

/* Whether the kernel can read its counts in place, on the default stream. Only Python can order two
 * streams, or copy counts that the kernel could overwrite. */
static bool can_read_counts(const Launch *self, const LaunchArguments *launch_args)
{
    for (int i = 0; i < launch_args->arrays; i++)
        if (launch_args->span[i].low < self->counts + 12 &&
            self->counts < launch_args->span[i].high)
            return false;
    return !launch_args->stream && launch_args->device == self->device;
}

/* Make an indirect launch on the default stream, with counts that Python has checked. Return
 * whether there was an entry that could launch it. */
PyObject *launch_indirect(PyObject *Py_UNUSED(module), PyObject *args)
{
    Launch self = {.grid = {1, 1, 1}};
    PyObject *values;
    long long form, x, y, z, shared;
    if (!PyArg_ParseTuple(args, "O!O!L(LLL)LKL", &JittedBaseType, &self.kernel, &PyTuple_Type,
                          &values, &form, &x, &y, &z, &shared, &self.counts, &self.device))
        return NULL;
    PyObject *memo, *entry = NULL;
    if (is_paused || form >= 0 || !self.counts || !(memo = kernel_memo(self.kernel, values)))
        Py_RETURN_FALSE;
    self.block[0] = x, self.block[1] = y, self.block[2] = z, self.shared = shared;

    Fingerprint fp;
    LaunchArguments launch_args;
    bool launched = start_launch(&fp, &launch_args, memo, x, form) &&
                    add_arguments(&fp, memo, &AT(values, 0)) && (entry = find_entry(&fp, memo)) &&
                    can_read_counts(&self, &launch_args) && run(&self, entry, &launch_args);
    release_fingerprint(&fp);
    Py_XDECREF(entry);
    Py_DECREF(memo);
    return launched || should_retry() ? PyBool_FromLong(launched) : NULL;
}

/* Pack the arguments for a launch that Python makes. Return the `LoadedKernel`, the parameters and
 * the arrays' stream, or None. The action of such an entry is a pair of the codes and that
 * kernel. */
PyObject *repack(PyObject *Py_UNUSED(module), PyObject *args)
{
    JittedBase *jitted;
    PyObject *values;
    long long threads, form;
    if (!PyArg_ParseTuple(
            args, "O!O!LL", &JittedBaseType, &jitted, &PyTuple_Type, &values, &threads, &form))
        return NULL;
    PyObject *memo, *entry = NULL, *result;
    if (form <= 0 || !(memo = kernel_memo(jitted, values)))
        Py_RETURN_NONE;

    _Alignas(8) char buffer[MAX_NUMBERS * 8] = {0};
    size_t size = 0;
    Fingerprint fp;
    LaunchArguments launch_args;
    if (start_launch(&fp, &launch_args, memo, threads, form) &&
        add_arguments(&fp, memo, &AT(values, 0)) && (entry = find_entry(&fp, memo)) &&
        pack(buffer, &size, PyBytes_AS_STRING(AT(AT(entry, ACTION), 0)), AT(entry, POSITIONS),
             &launch_args))
        result = Py_BuildValue("Oy#N", AT(AT(entry, ACTION), 1), buffer, (Py_ssize_t)size,
                               PyLong_FromVoidPtr(launch_args.stream));
    else
        result = should_retry() ? Py_NewRef(Py_None) : NULL;
    release_fingerprint(&fp);
    Py_XDECREF(entry);
    Py_DECREF(memo);
    return result;
}

static bool read_count(PyObject *given, int64_t *count, int64_t least, int64_t most)
{
    *count = PyLong_AsLongLong(given);
    return least <= *count && *count <= most;
}

/* Read a grid or a block, which is a number or up to three of them. */
static bool read_shape(PyObject *given, int64_t *shape, int64_t least, const int64_t *most)
{
    shape[1] = shape[2] = 1;
    if (!PyTuple_Check(given) && !PyList_Check(given))
        return read_count(given, shape, least, *most);
    PyObject *items = PySequence_Tuple(given);
    bool fits = items && PyTuple_GET_SIZE(items) >= 1 && PyTuple_GET_SIZE(items) <= 3;
    for (Py_ssize_t i = 0; fits && i < PyTuple_GET_SIZE(items); i++)
        fits = read_count(AT(items, i), shape + i, least, most[i]);
    Py_XDECREF(items);
    return fits;
}

/* Read a launch's stream. None and 0 stand for the default stream. */
static bool read_stream(Launch *self, PyObject *stream)
{
    if (stream == Py_None || PyLong_CheckExact(stream))
        return !PyObject_IsTrue(stream);
    PyObject *direct = PyObject_GetAttr(stream, direct_name);
    bool is_read = direct && PyTuple_Check(direct) &&
                   PyArg_ParseTuple(direct, "KLL", &self->handle, &self->device, &self->epoch);
    Py_XDECREF(direct);
    self->stream = Py_NewRef(stream);
    return is_read;
}

/* Read `[grid, block, stream, shared bytes]`, of which the last two are optional. */
static bool read_geometry(Launch *self, PyObject *request, const Limits *limits)
{
    Py_ssize_t count = PyTuple_Check(request) ? PyTuple_GET_SIZE(request) : 0;
    PyObject *stream = count > 2 ? AT(request, 2) : Py_None;
    PyObject *shared = count > 3 ? AT(request, 3) : Py_None;
    self->shared = 0;
    return count >= 2 && count <= 4 && read_shape(AT(request, 0), self->grid, 0, limits->grid) &&
           read_shape(AT(request, 1), self->block, 1, limits->block) &&
           self->block[0] * self->block[1] * self->block[2] <= limits->threads &&
           read_stream(self, stream) &&
           (shared == Py_None || read_count(shared, &self->shared, 0, INT32_MAX));
}

/* Implement `kernel[request]`. A request that C cannot read goes to the kernel's `_configure`. */
PyObject *configure(PyObject *kernel, PyObject *request)
{
    Launch *self = PyObject_GC_New(Launch, &LaunchType);
    if (!self)
        return NULL;
    self->vectorcall = launch;
    self->weak_references = self->stream = NULL;
    self->compute = PyFunction_Check(request) ? Py_NewRef(request) : NULL;
    self->counts = 0;
    self->kernel = (JittedBase *)Py_NewRef(kernel);
    PyObject_GC_Track(self);
    PyObject *memo = memo_of(self->kernel);
    bool is_read = memo && (self->compute || read_geometry(self, request, limits_of(memo)));
    Py_XDECREF(memo);
    if (is_read)
        return (PyObject *)self;
    Py_DECREF(self);
    return should_retry() ? PyObject_CallMethodOneArg(kernel, configure_name, request) : NULL;
}

static int traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Launch *)self)->kernel);
    Py_VISIT(((Launch *)self)->stream);
    Py_VISIT(((Launch *)self)->compute);
    return 0;
}

static void dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    if (((Launch *)self)->weak_references)
        PyObject_ClearWeakRefs(self);
    Py_DECREF(((Launch *)self)->kernel);
    Py_XDECREF(((Launch *)self)->stream);
    Py_XDECREF(((Launch *)self)->compute);
    PyObject_GC_Del(self);
}

/* `inspect.signature` follows this to the kernel's parameters. */
static PyObject *get_kernel(PyObject *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(((Launch *)self)->kernel);
}

/* Return the method `tuning` of what Python makes of the same subscript. */
static PyObject *get_tuning(PyObject *object, void *Py_UNUSED(closure))
{
    Launch *self = (Launch *)object;
    PyObject *request = request_of(self), *kernel = (PyObject *)self->kernel;
    PyObject *slow = request ? PyObject_CallMethodOneArg(kernel, configure_name, request) : NULL;
    PyObject *method = slow ? PyObject_GetAttrString(slow, "tuning") : NULL;
    Py_XDECREF(request);
    Py_XDECREF(slow);
    return method;
}

/* A configured launch pickles as the subscript that made it. */
static PyObject *reduce(PyObject *object, PyObject *Py_UNUSED(none))
{
    Launch *self = (Launch *)object;
    PyObject *operators = PyImport_ImportModule("operator");
    PyObject *getitem = operators ? PyObject_GetAttrString(operators, "getitem") : NULL;
    Py_XDECREF(operators);
    return Py_BuildValue("N(ON)", getitem, self->kernel, request_of(self));
}

static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, NULL}, {0}};
static PyGetSetDef attributes[] = {
    {"__wrapped__", get_kernel, NULL, NULL, NULL},
    {"tuning", get_tuning, NULL, NULL, NULL},
    {0},
};

PyTypeObject LaunchType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "warmjit._base._native.Launch",
    .tp_doc = "A kernel with its grid and block. Calling it launches the kernel.",
    .tp_basicsize = sizeof(Launch),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Launch, vectorcall),
    .tp_weaklistoffset = offsetof(Launch, weak_references),
    .tp_call = PyVectorcall_Call,
    .tp_methods = methods,
    .tp_getset = attributes,
    .tp_traverse = traverse,
    .tp_dealloc = dealloc,
};
