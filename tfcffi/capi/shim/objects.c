/* Each copy moves `*next` past what it wrote, and is false if it refused a leaf. */

static inline void put_string(const char *text, size_t length, char **next) {
    TF_TString *string = memset(*next, 0, sizeof(TF_TString));
    if (length < sizeof string->u.smll.str) { /* A call would take longer than the copy. */
        string->u.smll.size = length << 2;
        memcpy(string->u.smll.str, text, length);
    } else {
        TF_StringCopy(string, text, length);
    }
    *next += sizeof(TF_TString);
}

static inline bool copy_string(PyObject *leaf, char **next) {
    char *text = NULL;
    Py_ssize_t length;
    if (PyUnicode_CheckExact(leaf) || !(PyBytes_CheckExact(leaf) || PyBytes_Check(leaf)))
        text = (char *)PyUnicode_AsUTF8AndSize(leaf, &length);
    else PyBytes_AsStringAndSize(leaf, &text, &length);
    if (text) put_string(text, length, next);
    return text;
}

static inline bool copy_leaf(PyObject *leaf, int dtype, char **next) {
    if (dtype == TF_STRING) return copy_string(leaf, next);
    if (dtype == TF_BOOL) {
        *(*next)++ = leaf == Py_True;
        return PyBool_Check(leaf);
    }
    void *slot = *next;
    *next += 8;
    if (dtype == TF_DOUBLE && PyFloat_CheckExact(leaf)) {
        *(double *)slot = PyFloat_AsDouble(leaf);
        return true;
    }
    if (!PyLong_CheckExact(leaf)) return false;
    int overflow;
    int64_t whole = PyLong_AsLongLongAndOverflow(leaf, &overflow);
    if (dtype == TF_INT64) *(int64_t *)slot = whole;
    else *(double *)slot = whole;
    return !overflow && (dtype == TF_INT64 || (whole >= -(1LL << 53) && whole <= 1LL << 53));
}

#define ITEM(i) (is_list ? PyList_GetItem(value, i) : PyTuple_GetItem(value, i))

static bool copy_nested(PyObject *value, const int64_t *dims, int rank, int dtype, char **next) {
    if (!rank) return copy_leaf(value, dtype, next);
    Py_ssize_t size = *dims, done = 0;
    bool is_list = PyList_CheckExact(value);
    if (!(is_list || PyTuple_CheckExact(value)) || Py_SIZE(value) != size) return false;
    char *local = *next; /* So that it stays in a register. */
    if (rank > 1) {
        while (done < size && copy_nested(ITEM(done), dims + 1, rank - 1, dtype, next)) done++;
        return done == size;
    }
#define EACH(dtype) case dtype: while (done < size && copy_leaf(ITEM(done), dtype, &local)) done++; break;
    switch (dtype) { EACH(TF_DOUBLE) EACH(TF_INT64) EACH(TF_BOOL) EACH(TF_STRING) }
    *next = local;
    return done == size;
}

static bool copy_each(PyObject **values, size_t count, const int64_t *dims, int rank, int dtype,
                      char **next) {
    PyGILState_STATE gil = PyGILState_Ensure();
    size_t done = 0;
    while (done < count && values[done] && copy_nested(values[done], dims, rank, dtype, next))
        done++;
    PyErr_Clear();
    PyGILState_Release(gil);
    return done == count;
}

bool tfcffi_copy_leaves(intptr_t lists, const int64_t *dims, int rank, int dtype, char *target) {
    PyObject *value = (PyObject *)lists;
    return copy_each(&value, 1, dims, rank, dtype, &target);
}

/* TF_AllocateTensor would never free the long strings, so the buffer is ours. */
static char *room_for_strings(size_t count) {
    if (count > PTRDIFF_MAX / sizeof(TF_TString)) return NULL;
    return aligned_alloc(64, (count * sizeof(TF_TString) | 63) + 1);
}

static void free_strings(void *data, size_t size, void *unused) {
    TF_TString *strings = data;
    for (size_t i = 0; i < size / sizeof(TF_TString); i++)
        if (strings[i].u.smll.size & 3) TF_StringDealloc(&strings[i]); /* It is not inline. */
    free(data);
}

static TF_Tensor *finish_strings(const int64_t *dims, int rank, char *first, char *end, bool done) {
    if (done) return TF_NewTensor(TF_STRING, dims, rank, first, end - first, free_strings, NULL);
    free_strings(first, end - first, NULL);
    return NULL;
}

TF_Tensor *tfcffi_strings_from_lists(const int64_t *dims, int rank, size_t count, intptr_t lists) {
    PyObject *value = (PyObject *)lists;
    char *first = room_for_strings(count), *next = first;
    bool done = first && copy_each(&value, 1, dims, rank, TF_STRING, &next);
    return finish_strings(dims, rank, first, next, done);
}

TF_Tensor *tfcffi_strings_from_objects(const int64_t *dims, int rank, size_t count, char *items) {
    char *first = room_for_strings(count), *next = first;
    bool done = first && copy_each((PyObject **)items, count, NULL, 0, TF_STRING, &next);
    return finish_strings(dims, rank, first, next, done);
}

TF_Tensor *tfcffi_strings_from_padded(const int64_t *dims, int rank, size_t count,
                                      const char *text, const int64_t *bounds) {
    char *first = room_for_strings(count), *next = first;
    for (size_t i = 0; first && i < count; i++) {
        int64_t start = bounds[i], end = bounds[i + 1];
        while (end > start && !text[end - 1]) end--;
        put_string(text + start, end - start, &next);
    }
    return finish_strings(dims, rank, first, next, first);
}

bool tfcffi_strings_to_objects(const TF_Tensor *tensor, char *items) {
    const TF_TString *strings = TF_TensorData(tensor);
    int64_t count = TF_TensorElementCount(tensor), done = 0;
    PyGILState_STATE gil = PyGILState_Ensure();
    for (; done < count; done++) {
        PyObject *item = PyBytes_FromStringAndSize(TF_StringGetDataPointer(&strings[done]),
                                                   TF_StringGetSize(&strings[done]));
        if (!item) break;
        Py_XDECREF(((PyObject **)items)[done]);
        ((PyObject **)items)[done] = item;
    }
    PyErr_Clear();
    PyGILState_Release(gil);
    return done == count;
}
