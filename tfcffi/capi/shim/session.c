/* The floating-point control register, and the bits of it that the runtime's own threads set. */
#if defined(__x86_64__)
#include <xmmintrin.h>
#define FLUSH_DENORMALS 0x8040 /* MXCSR.FTZ for results, and MXCSR.DAZ for inputs. */
static inline uint64_t get_float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
#define FLUSH_DENORMALS (1 << 24) /* FPCR.FZ covers both. */
static inline uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#define FLUSH_DENORMALS 0 /* The runtime keeps denormals on other processors. */
static inline uint64_t get_float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) {}
#endif

static const int64_t *next_layout(const int64_t *layout) {
    return layout + 2 + (layout[0] < 0 ? 0 : layout[0]);
}

static bool fits_layout(const TF_Tensor *tensor, const int64_t *layout) {
    bool fits = TF_NumDims(tensor) == layout[0] && (int64_t)TF_TensorByteSize(tensor) == layout[1];
    for (int axis = 0; fits && axis < layout[0]; axis++)
        fits = TF_Dim(tensor, axis) == layout[2 + axis];
    return fits;
}

intptr_t tfcffi_session_run(const tfcffi_call *call, const TF_Buffer *options,
                            const char *partial, const int64_t *layout, void **memory,
                            TF_Tensor **tensors, TF_Buffer *metadata) {
    TF_Status *status = TF_NewStatus();
    if (tfcffi_forked) {
        TF_SetStatus(status, TF_FAILED_PRECONDITION, "forked");
        return outcome(status, 0);
    }
    TF_Tensor **fed = calloc(call->num_feeds + 1, sizeof *fed);
    bool ready = fed;
    for (int i = 0; ready && i < call->num_feeds; i++, layout = next_layout(layout)) {
        fed[i] = layout[0] < 0 ? memory[i]
                               : tfcffi_tensor_from_bytes(call->feed_dtypes[i], layout + 2,
                                                          layout[0], memory[i], layout[1]);
        ready = fed[i] != NULL;
    }
    /* Kernels that run on this thread must round as they do on the runtime's own. */
    uint64_t float_mode = get_float_mode();
    set_float_mode(float_mode | FLUSH_DENORMALS);
    if (!ready)
        TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "Out of memory while copying a feed");
    else if (partial)
        TF_SessionPRun(call->session, partial, call->feeds, fed, call->num_feeds, call->fetches,
                       tensors, call->num_fetches, call->targets, call->num_targets, status);
    else
        TF_SessionRun(call->session, options, call->feeds, fed, call->num_feeds, call->fetches,
                      tensors, call->num_fetches, call->targets, call->num_targets, metadata, status);
    set_float_mode(float_mode);
    for (int i = 0; fed && i < call->num_feeds; i++)
        if (fed[i] != memory[i]) TF_DeleteTensor(fed[i]);
    free(fed);
    intptr_t uncopied = 0;
    bool failed = TF_GetCode(status) != TF_OK;
    memory += call->num_feeds;
    for (int i = 0; ready && i < call->num_fetches; i++, layout = next_layout(layout)) {
        if (!failed && !fits_layout(tensors[i], layout)) {
            uncopied++;
            continue;
        }
        if (!failed && layout[1]) memcpy(memory[i], TF_TensorData(tensors[i]), layout[1]);
        TF_DeleteTensor(tensors[i]);
        tensors[i] = NULL;
    }
    return outcome(status, uncopied);
}
