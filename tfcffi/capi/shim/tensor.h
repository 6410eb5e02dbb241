/* A tensor holding a copy of `data`, or uninitialised if that is NULL. NULL when out of memory. */
TF_Tensor *tfcffi_tensor_from_bytes(int dtype, const int64_t *dims, int rank, const char *data,
                                    size_t size);

/* `items` is the memory of a C-ordered NumPy object array with as many items as the tensor. */
TF_Tensor *tfcffi_tensor_from_strings(const int64_t *dims, int rank, intptr_t items, size_t count);
bool tfcffi_tensor_to_strings(const TF_Tensor *tensor, intptr_t items);

extern "Python" void tfcffi_return_borrowed(void *data, size_t size, void *token);
