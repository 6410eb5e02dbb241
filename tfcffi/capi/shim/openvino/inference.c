#include <dlfcn.h>
#include <string.h>

const char *tfcffi_bind(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return dlerror();
#define BIND(name, symbol) if (!(*(void **)&bound_##name = dlsym(library, symbol))) return dlerror();
    TFCFFI_EACH_FUNCTION(BIND)
    return NULL;
}

bool tfcffi_copy(void *target, const void *source, size_t size, bool is_float) {
    if (!is_float) {
        memcpy(target, source, size);
        return true;
    }
    /* Without its sign, a float's bits order as its magnitude does, with NaN above infinity. */
    const int32_t largest = (127 + 32) << 23;
    int32_t excess = 0;
    for (size_t offset = 0; offset < size; offset += sizeof(int32_t)) {
        int32_t bits;
        memcpy(&bits, (const char *)source + offset, sizeof bits);
        memcpy((char *)target + offset, &bits, sizeof bits);
        excess |= largest - (bits & INT32_MAX);
    }
    return excess >= 0;
}

static int infer_within(ov_infer_request_t *request, int64_t timeout_ms) {
    ov_status_e status = ov_infer_request_start_async(request);
    if (status != OK) return status;
    status = ov_infer_request_wait_for(request, timeout_ms);
    if (status != RESULT_NOT_READY) return status;
    ov_infer_request_cancel(request);
    ov_infer_request_wait(request);
    return TFCFFI_TIMED_OUT;
}

int tfcffi_infer(const tfcffi_inference *inference, void **arrays, int64_t timeout_ms) {
    for (int i = 0; i < inference->num_inputs; i++) {
        tfcffi_buffer input = inference->inputs[i];
        if (!tfcffi_copy(input.data, *arrays++, input.size, input.is_float))
            return TFCFFI_OUT_OF_RANGE;
    }
    int status = timeout_ms ? infer_within(inference->request, timeout_ms)
                            : ov_infer_request_infer(inference->request);
    for (int i = 0; status == OK && i < inference->num_outputs; i++) {
        tfcffi_buffer output = inference->outputs[i];
        if (!tfcffi_copy(*arrays++, output.data, output.size, output.is_float))
            return TFCFFI_OUT_OF_RANGE;
    }
    return status;
}
