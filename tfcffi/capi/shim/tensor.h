/* A tensor holding a copy of `data`, or uninitialised if that is NULL. NULL when out of memory. */
TF_Tensor *tfcffi_tensor_from_bytes(int dtype, const int64_t *dims, int rank, const char *data,
                                    size_t size);

extern "Python" void tfcffi_return_borrowed(void *data, size_t size, void *token);
