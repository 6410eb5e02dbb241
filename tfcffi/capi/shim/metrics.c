/* Each update takes a few instructions, and letting go of the GIL would cost many times that. */

static PyObject *increment_cell(PyObject *cell, PyObject *number) {
    long long amount = PyLong_AsLongLong(number);
    if (amount == -1 && PyErr_Occurred()) return NULL;
    TFE_MonitoringCounterCellIncrementBy(PyLong_AsVoidPtr(PyTuple_GetItem(cell, 0)), amount);
    Py_IncRef(Py_None);
    return Py_None;
}

static PyObject *set_cell(PyObject *cell, PyObject *number) {
    long long value = PyLong_AsLongLong(number);
    if (value == -1 && PyErr_Occurred()) return NULL;
    TFE_MonitoringIntGaugeCellSet(PyLong_AsVoidPtr(PyTuple_GetItem(cell, 0)), value);
    Py_IncRef(Py_None);
    return Py_None;
}

static PyObject *add_to_cell(PyObject *cell, PyObject *number) {
    double sample = PyFloat_AsDouble(number);
    if (sample == -1 && PyErr_Occurred()) return NULL;
    TFE_MonitoringSamplerCellAdd(PyLong_AsVoidPtr(PyTuple_GetItem(cell, 0)), sample);
    Py_IncRef(Py_None);
    return Py_None;
}

static void tfcffi_append_updater(intptr_t list, intptr_t cell, int kind) {
    static PyMethodDef updaters[] = {
        {"increment", increment_cell, METH_O},
        {"set", set_cell, METH_O},
        {"add", add_to_cell, METH_O},
    };
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *updater = PyCFunction_NewEx(&updaters[kind], (PyObject *)cell, NULL);
    if (!updater || PyList_Append((PyObject *)list, updater)) PyErr_Clear();
    Py_DecRef(updater);
    PyGILState_Release(gil);
}
