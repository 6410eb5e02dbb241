#include <sys/mman.h>

#define HUGE_PAGE ((uintptr_t)2 << 20)

TF_Tensor *tfcffi_tensor_from_bytes(int dtype, const int64_t *dims, int rank,
                                    const char *data, size_t size) {
    TF_Tensor *tensor = TF_AllocateTensor((TF_DataType)dtype, dims, rank, size);
    if (!tensor || !size) return tensor;
    char *target = TF_TensorData(tensor);
    if (!target) {
        TF_DeleteTensor(tensor);
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    /* Page faults cost a large copy more than the copying does. */
    if (size >= 2 * HUGE_PAGE) {
        uintptr_t skipped = -(uintptr_t)target % HUGE_PAGE;
        madvise(target + skipped, size - skipped, MADV_HUGEPAGE);
    }
#endif
    if (data) memcpy(target, data, size);
    return tensor;
}
