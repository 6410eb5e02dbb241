#include <fenv.h>

static intptr_t tfcffi_create_kernel(TF_OpKernelConstruction *, TF_Status *);
static void tfcffi_run_kernel(intptr_t, intptr_t, intptr_t *, int, TF_Status *);
static void tfcffi_forget_kernel(intptr_t);

static void *create_kernel(TF_OpKernelConstruction *construction) {
    TF_Status *status = TF_NewStatus();
    intptr_t kernel = tfcffi_create_kernel(construction, status);
    if (TF_GetCode(status) != TF_OK) TF_OpKernelConstruction_Failure(construction, status);
    TF_DeleteStatus(status);
    return (void *)kernel;
}

static void compute_kernel(void *kernel, TF_OpKernelContext *context) {
    TF_Status *status = TF_NewStatus();
    int inputs = TF_NumInputs(context), count = 0;
    /* Only the pages that are written to are ever mapped, so allow for the highest rank. */
    intptr_t few[4 * 258], *words = inputs <= 4 ? few : malloc(sizeof(few) / 4 * inputs);
    if (!words) TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "Out of memory for a kernel's inputs");
    if (!Py_IsInitialized()) TF_SetStatus(status, TF_CANCELLED, "Python has exited");
    for (int i = 0; i < inputs && TF_GetCode(status) == TF_OK; i++) {
        TF_Tensor *tensor = NULL;
        TF_GetInput(context, i, &tensor, status);
        if (!tensor) break;
        int rank = TF_NumDims(tensor);
        words[count++] = (intptr_t)tensor;
        words[count++] = (intptr_t)TF_TensorData(tensor);
        words[count++] = TF_TensorByteSize(tensor);
        words[count++] = rank;
        for (int axis = 0; axis < rank; axis++) words[count++] = TF_Dim(tensor, axis);
    }
    if (TF_GetCode(status) == TF_OK) {
        fenv_t runtimes; /* The runtime flushes denormals, which NumPy and SciPy do not expect. */
        fegetenv(&runtimes);
        fesetenv(FE_DFL_ENV);
        tfcffi_run_kernel((intptr_t)kernel, (intptr_t)context, words, count, status);
        fesetenv(&runtimes);
    }
    if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(context, status);
    if (words != few) free(words);
    TF_DeleteStatus(status);
}

static void delete_kernel(void *kernel) {
    if (kernel && !tfcffi_freeing_stopped) tfcffi_forget_kernel((intptr_t)kernel);
}

static TF_KernelBuilder *tfcffi_new_kernel_builder(const char *op) {
    return TF_NewKernelBuilder(op, "CPU", create_kernel, compute_kernel, delete_kernel);
}

static void tfcffi_release_input(intptr_t tensor, void *data) {
    if (!tfcffi_freeing_stopped) TF_DeleteTensor((TF_Tensor *)tensor);
}

static intptr_t tfcffi_set_output(intptr_t context, int index, int dtype, const int64_t *dims,
                                  int rank, const char *data, size_t size) {
    TF_Status *status = TF_NewStatus();
    TF_Tensor *tensor = tfcffi_tensor_from_bytes(dtype, dims, rank, data, size);
    if (tensor) TF_SetOutput((TF_OpKernelContext *)context, index, tensor, status);
    else TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "Out of memory for a kernel's output");
    TF_DeleteTensor(tensor);
    return outcome(status, 0);
}
