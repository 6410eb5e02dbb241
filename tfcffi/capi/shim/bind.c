#include <dlfcn.h>

bool tfcffi_forked, tfcffi_freeing_stopped;

static const struct { const char *name, *symbol; void **slot; } functions[] = {
#define ROW(name, symbol) {#name, symbol, (void **)&bound_##name},
    TFCFFI_EACH_FUNCTION(ROW)
    {NULL, NULL, NULL},
};

const char *tfcffi_bind(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return dlerror();
    for (int i = 0; functions[i].name; i++) *functions[i].slot = dlsym(library, functions[i].symbol);
    return NULL;
}

const char *tfcffi_missing(int position) {
    for (int i = 0; functions[i].name; i++)
        if (!*functions[i].slot && position-- == 0) return functions[i].name;
    return NULL;
}

/* The result of a batch: `value`, or on failure the negated address of a status that the caller
 * now owns. Nothing is left in shared state, so threads and re-entry cannot mix up errors. */
static intptr_t outcome(TF_Status *status, intptr_t value) {
    if (TF_GetCode(status) != TF_OK) return -(intptr_t)status;
    TF_DeleteStatus(status);
    return value;
}
