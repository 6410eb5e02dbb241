/* Opens the library and fills the function table. Returns NULL, or why that failed. */
const char *tfcffi_bind(const char *path);

/* The memory of one of a request's inputs or outputs. */
typedef struct {
    void *data;
    size_t size;
    bool is_float;
} tfcffi_buffer;

/* A request with its buffers. Outputs are listed only if their sizes are known beforehand. */
typedef struct {
    ov_infer_request_t *request;
    int num_inputs, num_outputs;
    tfcffi_buffer *inputs, *outputs;
} tfcffi_inference;

/* Results beside those of ov_status_e, whose failures are negative. */
enum { TFCFFI_OUT_OF_RANGE = 1, TFCFFI_TIMED_OUT = 2 };

/* Copies bytes. Returns false if they are floats of which one is NaN, infinite or above 2^32. */
bool tfcffi_copy(void *target, const void *source, size_t size, bool is_float);
/* Copies the inputs from `arrays`, infers, and copies the outputs to the rest of `arrays`. */
int tfcffi_infer(const tfcffi_inference *inference, void **arrays, int64_t timeout_ms);
