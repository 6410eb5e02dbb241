typedef struct tfcffi_rounds {
    bool passes_ran;
    char failure[4096];
} tfcffi_rounds;

static void tfcffi_optimize(void *, const TF_Buffer *, const TF_GrapplerItem *, TF_Buffer *,
                            TF_Status *);

static void *new_rounds(void) { return calloc(1, sizeof(tfcffi_rounds)); }

static void tfcffi_move_buffer(TF_Buffer *source, TF_Buffer *target) {
    *target = *source;
    *source = (TF_Buffer){0};
}

/* The runtime looks this up when it is given this module as a plugin. */
__attribute__((visibility("default"))) void TF_InitGraph(TP_OptimizerRegistrationParams *params,
                                                         TF_Status *status) {
    params->device_type = "CPU";
    params->optimizer->create_func = new_rounds;
    params->optimizer->optimize_func = tfcffi_optimize;
    params->optimizer->destroy_func = free;
}
