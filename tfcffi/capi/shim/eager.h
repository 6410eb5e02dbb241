/* Handles and plans cross as integers, which cffi converts fastest. A negative result is the
 * negated address of a failed TF_Status, which the caller owns. */

/* One op with its attrs and placement, ready to run many times. */
typedef struct tfcffi_plan {
    TFE_Context *context;
    TFE_Executor *executor;
    bool executor_is_default;
    const char *name;
    const char *device;
    const TFE_OpAttrs *attrs;
    int num_inputs, num_outputs;
    bool reuse, place_each_time;
    TFE_Op *idle; /* TFE_Execute drops an op's inputs but keeps its attrs and kernel cache key. */
} tfcffi_plan;

intptr_t tfcffi_run(intptr_t plan, const intptr_t *inputs);
intptr_t tfcffi_execute(intptr_t plan, const intptr_t *inputs, intptr_t *outputs,
                        TFE_CancellationManager *cancellation);
void tfcffi_release_plan(tfcffi_plan *plan);

/* Takes the tensor, where NULL means that memory ran out. */
intptr_t tfcffi_handle_from_tensor(TFE_Context *context, TF_Tensor *tensor);
intptr_t tfcffi_handle_from_bytes(TFE_Context *context, int dtype, const int64_t *dims, int rank,
                                  const char *data, size_t size);
/* Positive, with nothing copied, if the tensor is not of this dtype, or not one element. Strings go
 * into the memory of an object array. */
intptr_t tfcffi_handle_to_bytes(intptr_t handle, int dtype, char *data);
intptr_t tfcffi_handle_to_element(intptr_t handle, int dtype, void *element);
intptr_t tfcffi_handle_shape(intptr_t handle, int64_t *dims, int capacity);
void tfcffi_delete_handle(intptr_t handle);
