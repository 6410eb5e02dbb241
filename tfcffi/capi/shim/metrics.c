#include <float.h>
#include <math.h>

#define METRIC_READER(name, Cell) \
    static PyObject *do_##name(Cell *cell); \
    static PyObject *metric_##name(PyObject *self, PyObject *address) { \
        Cell *cell = PyLong_AsVoidPtr(address); \
        return cell ? do_##name(cell) : NULL; \
    } \
    static PyObject *do_##name(Cell *cell)
/* An update returns None, or raises a bare error for Python to explain. */
#define METRIC_UPDATE(name, Cell, Value, convert) \
    static bool do_##name(Cell *cell, Value value); \
    static PyObject *metric_##name(PyObject *self, PyObject *const *given, Py_ssize_t count) { \
        Cell *cell = PyLong_AsVoidPtr(given[0]); \
        if (!cell) return NULL; \
        Value value = convert(given[1]); \
        if (value == (Value)-1 && PyErr_Occurred()) return NULL; \
        if (do_##name(cell, value)) Py_RETURN_NONE; \
        if (!PyErr_Occurred()) PyErr_SetNone(PyExc_ValueError); \
        return NULL; \
    } \
    static bool do_##name(Cell *cell, Value value)

static PyObject *taken_bytes(TF_Buffer *buffer) {
    PyObject *bytes = PyBytes_FromStringAndSize(buffer->data, buffer->length);
    TF_DeleteBuffer(buffer);
    return bytes;
}

METRIC_UPDATE(increment, TFE_MonitoringCounterCell, long long, PyLong_AsLongLong) {
    if (value < 0 || value > INT64_MAX - TFE_MonitoringCounterCellValue(cell)) return false;
    TFE_MonitoringCounterCellIncrementBy(cell, value);
    return true;
}
METRIC_UPDATE(set_int, TFE_MonitoringIntGaugeCell, long long, PyLong_AsLongLong) {
    TFE_MonitoringIntGaugeCellSet(cell, value);
    return true;
}
METRIC_UPDATE(set_bool, TFE_MonitoringBoolGaugeCell, int, PyObject_IsTrue) {
    TFE_MonitoringBoolGaugeCellSet(cell, value);
    return true;
}
METRIC_UPDATE(set_str, TFE_MonitoringStringGaugeCell, PyObject *, ) {
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(value, &size);
    if (!text || strlen(text) != (size_t)size) return false;
    TFE_MonitoringStringGaugeCellSet(cell, text);
    return true;
}
/* The last bucket ends at DBL_MAX, and the runtime counts anything beyond outside its memory. */
METRIC_UPDATE(add, TFE_MonitoringSamplerCell, double, PyFloat_AsDouble) {
    if (!(fabs(value) < DBL_MAX)) return false;
    TFE_MonitoringSamplerCellAdd(cell, value);
    return true;
}
METRIC_READER(count, TFE_MonitoringCounterCell) {
    return PyLong_FromLongLong(TFE_MonitoringCounterCellValue(cell));
}
METRIC_READER(get_int, TFE_MonitoringIntGaugeCell) {
    return PyLong_FromLongLong(TFE_MonitoringIntGaugeCellValue(cell));
}
METRIC_READER(get_bool, TFE_MonitoringBoolGaugeCell) {
    return PyBool_FromLong(TFE_MonitoringBoolGaugeCellValue(cell));
}
METRIC_READER(get_str, TFE_MonitoringStringGaugeCell) {
    TF_Buffer *buffer = TF_NewBuffer();
    TFE_MonitoringStringGaugeCellValue(cell, buffer);
    return taken_bytes(buffer);
}
METRIC_READER(histogram, TFE_MonitoringSamplerCell) {
    TF_Buffer *buffer = TF_NewBuffer();
    TFE_MonitoringSamplerCellValue(cell, buffer);
    return taken_bytes(buffer);
}

#define UPDATE_ROW(name) {#name, (PyCFunction)(void *)metric_##name, METH_FASTCALL}
#define READER_ROW(name) {#name, metric_##name, METH_O}
static PyMethodDef metric_functions[] = {
    UPDATE_ROW(increment), UPDATE_ROW(set_int), UPDATE_ROW(set_bool), UPDATE_ROW(set_str),
    UPDATE_ROW(add), READER_ROW(count), READER_ROW(get_int), READER_ROW(get_bool),
    READER_ROW(get_str), READER_ROW(histogram), {NULL},
};

void tfcffi_add_metric_functions(intptr_t module) {
    PyGILState_STATE gil = PyGILState_Ensure();
    if (PyModule_AddFunctions((PyObject *)module, metric_functions)) PyErr_Clear();
    PyGILState_Release(gil);
}
