#include <sys/mman.h>

#define HUGE_PAGE ((uintptr_t)2 << 20)

TF_Tensor *tfcffi_tensor_from_bytes(int dtype, const int64_t *dims, int rank,
                                    const char *data, size_t size) {
    TF_Tensor *tensor = TF_AllocateTensor((TF_DataType)dtype, dims, rank, size);
    if (!tensor || !size) return tensor;
    char *target = TF_TensorData(tensor);
    if (!target) {
        TF_DeleteTensor(tensor);
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    /* Page faults cost a large copy more than the copying does. */
    if (size >= 2 * HUGE_PAGE) {
        uintptr_t skipped = -(uintptr_t)target % HUGE_PAGE;
        madvise(target + skipped, size - skipped, MADV_HUGEPAGE);
    }
#endif
    if (data) memcpy(target, data, size);
    return tensor;
}

static void free_strings(void *data, size_t size, void *unused) {
    TF_TString *strings = data;
    for (size_t i = 0; i < size / sizeof(TF_TString); i++) TF_StringDealloc(&strings[i]);
    free(data);
}

/* NULL if memory runs out or an item is neither bytes nor encodable str. */
TF_Tensor *tfcffi_tensor_from_strings(const int64_t *dims, int rank, intptr_t items,
                                      size_t count) {
    /* TF_AllocateTensor would never free the long strings, so the buffer is ours. */
    size_t size = count * sizeof(TF_TString), done = 0;
    TF_TString *strings = aligned_alloc(64, (size | 63) + 1);
    if (!strings) return NULL;
    memset(strings, 0, size);
    PyGILState_STATE gil = PyGILState_Ensure();
    for (; done < count; done++) {
        PyObject *item = ((PyObject **)items)[done];
        char *text = NULL;
        Py_ssize_t length;
        if (item && PyBytes_Check(item)) PyBytes_AsStringAndSize(item, &text, &length);
        else if (item) text = (char *)PyUnicode_AsUTF8AndSize(item, &length);
        if (!text) break;
        TF_StringCopy(&strings[done], text, length);
    }
    PyErr_Clear();
    PyGILState_Release(gil);
    if (done == count) return TF_NewTensor(TF_STRING, dims, rank, strings, size, free_strings, NULL);
    free_strings(strings, size, NULL);
    return NULL;
}

/* False if memory runs out. */
bool tfcffi_tensor_to_strings(const TF_Tensor *tensor, intptr_t items) {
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
