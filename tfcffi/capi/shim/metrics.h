/* Appends to a Python list a function that updates a cell of kind 0 (counter), 1 (integer gauge) or
   2 (sampler). `cell` is a tuple that starts with the cell's address; the function keeps it. */
void tfcffi_append_updater(intptr_t list, intptr_t cell, int kind);
