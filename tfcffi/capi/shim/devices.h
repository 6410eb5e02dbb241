extern "Python" TFE_TensorHandle *tfcffi_device_copy_to(TFE_Context *, TFE_TensorHandle *,
                                                        TF_Status *, void *);
extern "Python" TFE_TensorHandle *tfcffi_device_copy_from(TFE_Context *, TFE_TensorHandle *,
                                                          const char *, TF_Status *, void *);
extern "Python" void tfcffi_device_execute(const TFE_Op *, int *, TFE_TensorHandle **, TF_Status *,
                                           void *);
extern "Python" TFE_TensorHandle *tfcffi_device_pack(TFE_Context *, TFE_TensorHandle **, int,
                                                     TF_Status *, void *);

extern "Python" int tfcffi_payload_rank(void *, TF_Status *);
extern "Python" int64_t tfcffi_payload_dim(void *, int, TF_Status *);
extern "Python" TF_Buffer *tfcffi_payload_summary(void *, TF_Status *);
extern "Python" void tfcffi_payload_release(intptr_t);

void tfcffi_device_delete(void *);
intptr_t tfcffi_custom_handle(TFE_Context *context, const char *device, int dtype, intptr_t key);
