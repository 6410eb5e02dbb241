/* Appends each key to one list, and its layout to another. False if memory runs out. */
bool tfcffi_list_checkpoint(TF_CheckpointReader *reader, intptr_t keys, intptr_t layouts);
/* Appends to a list the bytes of a key's dtype and sizes, as int64. False if it has no such key. */
bool tfcffi_checkpoint_layout(TF_CheckpointReader *reader, const char *key, intptr_t list);
/* Copies a value of `size` bytes. A negative result is a status. */
intptr_t tfcffi_read_checkpoint(TF_CheckpointReader *reader, const char *key, char *target,
                                size_t size);
