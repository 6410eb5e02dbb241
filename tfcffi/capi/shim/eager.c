/* How many calls on this thread have swapped its executor and not yet returned. */
static __thread int executor_swaps;

static TFE_Op *new_op(const tfcffi_plan *plan, TF_Status *status) {
    TFE_Op *op = TFE_NewOp(plan->context, plan->name, status);
    if (op) {
        TFE_OpAddAttrs(op, plan->attrs);
        TFE_OpSetDevice(op, plan->device, status);
    }
    return op;
}

intptr_t tfcffi_execute(intptr_t address, const intptr_t *inputs, intptr_t *outputs,
                        TFE_CancellationManager *cancellation) {
    tfcffi_plan *plan = (tfcffi_plan *)address;
    TF_Status *status = TF_NewStatus();
    if (tfcffi_forked) {
        TF_SetStatus(status, TF_FAILED_PRECONDITION, "forked");
        return outcome(status, 0);
    }
    /* Ops adopt their thread's executor, and so do the ones that the runtime rewrites them to. */
    TFE_Executor *previous = NULL;
    if (!plan->executor_is_default || executor_swaps) {
        previous = TFE_ContextGetExecutorForThread(plan->context);
        TFE_ContextSetExecutorForThread(plan->context, plan->executor);
        executor_swaps++;
    }
    /* Taking the op out of the plan leaves other threads and callbacks to build their own. */
    TFE_Op *op = __atomic_exchange_n(&plan->idle, NULL, __ATOMIC_ACQ_REL);
    if (!op) op = new_op(plan, status);
    else if (plan->place_each_time) TFE_OpSetDevice(op, plan->device, status);
    if (cancellation && TF_GetCode(status) == TF_OK)
        TFE_OpSetCancellationManager(op, cancellation, status);
    for (int i = 0; i < plan->num_inputs && TF_GetCode(status) == TF_OK; i++)
        TFE_OpAddInput(op, (TFE_TensorHandle *)inputs[i], status);
    int count = plan->num_outputs;
    if (TF_GetCode(status) == TF_OK) TFE_Execute(op, (TFE_TensorHandle **)outputs, &count, status);
    /* An op that the runtime ran in another form (oneDNN, remote) still holds its inputs. */
    if (plan->reuse && TF_GetCode(status) == TF_OK && !TFE_OpGetFlatInputCount(op, status))
        op = __atomic_exchange_n(&plan->idle, op, __ATOMIC_ACQ_REL);
    if (op) TFE_DeleteOp(op);
    if (previous) {
        executor_swaps--;
        TFE_ContextSetExecutorForThread(plan->context, previous);
        TFE_DeleteExecutor(previous);
    }
    return outcome(status, 0);
}

/* tfcffi_execute for at most one output, which it returns. */
intptr_t tfcffi_run(intptr_t plan, const intptr_t *inputs) {
    intptr_t output = 0, failure = tfcffi_execute(plan, inputs, &output, NULL);
    return failure ? failure : output;
}

void tfcffi_release_plan(tfcffi_plan *plan) {
    if (plan->idle) TFE_DeleteOp(plan->idle);
}

intptr_t tfcffi_handle_from_tensor(TFE_Context *context, TF_Tensor *tensor) {
    TF_Status *status = TF_NewStatus();
    TFE_TensorHandle *handle = NULL;
    if (tensor) handle = TFE_NewTensorHandleFromTensor(context, tensor, status);
    else TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "Out of memory while creating a tensor");
    TF_DeleteTensor(tensor);
    return outcome(status, (intptr_t)handle);
}

intptr_t tfcffi_handle_from_bytes(TFE_Context *context, int dtype, const int64_t *dims, int rank,
                                  const char *data, size_t size) {
    return tfcffi_handle_from_tensor(context, tfcffi_tensor_from_bytes(dtype, dims, rank, data, size));
}

static intptr_t read_handle(intptr_t handle, int dtype, bool is_one_element, char *data) {
    TF_Status *status = TF_NewStatus();
    TF_Tensor *tensor = TFE_TensorHandleResolve((TFE_TensorHandle *)handle, status);
    bool fits = tensor && (int)TF_TensorType(tensor) == dtype &&
                (!is_one_element || TF_TensorElementCount(tensor) == 1);
    size_t size = fits ? TF_TensorByteSize(tensor) : 0;
    if (size && dtype != TF_STRING) memcpy(data, TF_TensorData(tensor), size);
    else if (size && !tfcffi_strings_to_objects(tensor, data))
        TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "Out of memory while reading strings");
    TF_DeleteTensor(tensor);
    return outcome(status, !fits);
}

intptr_t tfcffi_handle_to_bytes(intptr_t handle, int dtype, char *data) {
    return read_handle(handle, dtype, false, data);
}

intptr_t tfcffi_handle_to_element(intptr_t handle, int dtype, void *element) {
    return read_handle(handle, dtype, true, element);
}

/* Returns the rank, and writes as many dimensions as fit. */
intptr_t tfcffi_handle_shape(intptr_t address, int64_t *dims, int capacity) {
    TFE_TensorHandle *handle = (TFE_TensorHandle *)address;
    TF_Status *status = TF_NewStatus();
    int rank = TFE_TensorHandleNumDims(handle, status);
    for (int i = 0; i < rank && i < capacity && TF_GetCode(status) == TF_OK; i++)
        dims[i] = TFE_TensorHandleDim(handle, i, status);
    return outcome(status, rank);
}

void tfcffi_delete_handle(intptr_t handle) {
    if (!tfcffi_freeing_stopped) TFE_DeleteTensorHandle((TFE_TensorHandle *)handle);
}
