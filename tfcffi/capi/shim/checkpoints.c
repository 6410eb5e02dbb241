static bool append_new(intptr_t list, PyObject *item) {
    bool is_added = item && !PyList_Append((PyObject *)list, item);
    Py_XDECREF(item);
    return is_added;
}

/* The reader aborts when asked about any other name, such as one that was cut short at a NUL. */
static bool has_key(TF_CheckpointReader *reader, const char *key) {
    return *key && TF_CheckpointReaderHasTensor(reader, key);
}

static bool append_layout(TF_CheckpointReader *reader, const char *key, intptr_t list) {
    int rank = TF_CheckpointReaderGetVariableNumDims(reader, key);
    int64_t layout[1 + rank];
    TF_Status *status = TF_NewStatus();
    layout[0] = TF_CheckpointReaderGetVariableDataType(reader, key);
    TF_CheckpointReaderGetVariableShape(reader, key, layout + 1, rank, status);
    TF_DeleteStatus(status);
    return append_new(list, PyBytes_FromStringAndSize((char *)layout, sizeof layout));
}

bool tfcffi_list_checkpoint(TF_CheckpointReader *reader, intptr_t keys, intptr_t layouts) {
    int count = TF_CheckpointReaderSize(reader), done = 0;
    bool *is_there = calloc(count + 1, 1);
    if (!is_there) return false;
    /* Looking may wait for storage, so it is done without the GIL. */
    for (int i = 0; i < count; i++)
        is_there[i] = has_key(reader, TF_CheckpointReaderGetVariable(reader, i));
    PyGILState_STATE gil = PyGILState_Ensure();
    for (; done < count; done++) {
        const char *key = TF_CheckpointReaderGetVariable(reader, done);
        if (!is_there[done]) continue;
        if (!append_new(keys, PyUnicode_DecodeFSDefault(key))) break;
        if (!append_layout(reader, key, layouts)) break;
    }
    PyErr_Clear();
    PyGILState_Release(gil);
    free(is_there);
    return done == count;
}

bool tfcffi_checkpoint_layout(TF_CheckpointReader *reader, const char *key, intptr_t list) {
    if (!has_key(reader, key)) return false;
    PyGILState_STATE gil = PyGILState_Ensure();
    bool is_added = append_layout(reader, key, list);
    PyErr_Clear();
    PyGILState_Release(gil);
    return is_added;
}

intptr_t tfcffi_read_checkpoint(TF_CheckpointReader *reader, const char *key, char *target,
                                size_t size) {
    TF_Status *status = TF_NewStatus();
    TF_Tensor *tensor = TF_CheckpointReaderGetTensor(reader, key, status);
    if (tensor && TF_TensorByteSize(tensor) == size) memcpy(target, TF_TensorData(tensor), size);
    else if (tensor) TF_SetStatus(status, TF_DATA_LOSS, "Its size is not that in the index");
    TF_DeleteTensor(tensor);
    return outcome(status, 0);
}
