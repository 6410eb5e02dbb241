/* The state of one graph's optimisation, which calls the optimiser once in each of its rounds. */
typedef struct tfcffi_rounds {
    bool passes_ran;
    char failure[4096];
} tfcffi_rounds;

extern "Python" void tfcffi_optimize(void *rounds, const TF_Buffer *graph,
                                     const TF_GrapplerItem *item, TF_Buffer *result, TF_Status *);
/* Moves the contents of one buffer into an empty one. */
void tfcffi_move_buffer(TF_Buffer *source, TF_Buffer *target);
