/* Adds to a module Python functions that take a cell's address. Each is so short that cffi's own work
   would be most of its cost. They keep the GIL, so no other update comes between their calls. */
void tfcffi_add_metric_functions(intptr_t module);
