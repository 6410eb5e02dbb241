/* The scheme that TF_InitPlugin announces next, and the tables that it gives to the runtime. */
extern const char *tfcffi_fs_scheme;
extern TF_FilesystemOps tfcffi_fs_ops;
extern TF_RandomAccessFileOps tfcffi_fs_reader_ops;
extern TF_WritableFileOps tfcffi_fs_writer_ops;
extern TF_ReadOnlyMemoryRegionOps tfcffi_fs_region_ops;

typedef struct { char *data; uint64_t length; } tfcffi_fs_region;

/* Every operation arrives here: on an open `file`, or else on `uri`. */
extern "Python" int64_t tfcffi_fs_serve(const char *operation, const char *uri, intptr_t file,
                                        void *data, uint64_t offset, uint64_t size,
                                        TF_Status *status);

void *tfcffi_fs_allocate(size_t size);
char *tfcffi_fs_allocate_region(size_t size);
/* `texts` has a NUL after each one. False if memory runs out. */
bool tfcffi_fs_copy_strings(const char *texts, char **copies, size_t count);
/* Whether a name fits a pattern, by the C library's rules, which are the runtime's. */
bool tfcffi_fs_matches(const char *pattern, const char *name);
