/* Opens the library and fills the function table. Returns NULL, or why it could not be opened. */
const char *tfcffi_bind(const char *path);
/* The position-th function that the library lacks, or NULL after the last. */
const char *tfcffi_missing(int position);

/* Set from Python once threads are gone (a forked child) or about to go (exit). */
extern bool tfcffi_forked;
extern bool tfcffi_freeing_stopped;
