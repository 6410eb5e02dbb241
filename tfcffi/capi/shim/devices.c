/* A context owns its devices on the Python side, so the runtime has nothing to free. */
void tfcffi_device_delete(void *device) {}

static void release_payload(void *key) {
    if (!tfcffi_freeing_stopped) tfcffi_payload_release((intptr_t)key);
}

intptr_t tfcffi_custom_handle(TFE_Context *context, const char *device, int dtype,
                              intptr_t key) {
    TFE_CustomDeviceTensorHandle methods = {TFE_CUSTOM_DEVICE_VERSION, tfcffi_payload_rank,
                                            tfcffi_payload_dim, release_payload,
                                            tfcffi_payload_summary};
    TF_Status *status = TF_NewStatus();
    TFE_TensorHandle *handle =
        TFE_NewCustomDeviceTensorHandle(context, device, dtype, (void *)key, methods, status);
    return outcome(status, (intptr_t)handle);
}
