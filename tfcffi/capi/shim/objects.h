/* Copies between Python objects, given by address, and flat memory. Whatever does not match
 * exactly is refused, and left for Python to convert or explain. */

/* Copies the leaves of lists and tuples that are nested to this shape: floats and ints as
 * TF_DOUBLE, ints as TF_INT64, or bools as TF_BOOL. */
bool tfcffi_copy_leaves(intptr_t lists, const int64_t *dims, int rank, int dtype, char *target);

/* Each gives a tensor of `count` strings, or NULL if memory runs out or an item is refused. Items
 * are bytes or str: the leaves of nested lists, or those in the memory of an object array. */
TF_Tensor *tfcffi_strings_from_lists(const int64_t *dims, int rank, size_t count, intptr_t lists);
TF_Tensor *tfcffi_strings_from_objects(const int64_t *dims, int rank, size_t count, char *items);
/* Here the items lie between successive `bounds` in `text`, padded with zeros. */
TF_Tensor *tfcffi_strings_from_padded(const int64_t *dims, int rank, size_t count,
                                      const char *text, const int64_t *bounds);

/* Fills the memory of an object array. False if memory runs out. */
bool tfcffi_strings_to_objects(const TF_Tensor *tensor, char *items);
