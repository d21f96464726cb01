#include "client/rank.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/quantity.h"

#define UNSET UINT64_MAX
#define MOST (1 << 24)

/* The innermost launcher first: torchrun or mpirun may run under Slurm. */
static const struct launcher {
    const char *rank, *size, *nodes, *local_size;
} launchers[] = {
    {"RANK", "WORLD_SIZE", "GROUP_WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_MCA_orte_num_nodes", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "SLURM_STEP_NUM_NODES", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES", ""},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_NNODES", "SLURM_NTASKS_PER_NODE"},
};

static int read_variable(const char *name, uint64_t *value, tfrd_error *error)
{
    const char *text = *name ? getenv(name) : NULL;
    *value = UNSET;
    if (text && *text && (!quantity_parse_count(text, value) || *value > MOST))
        return error_set(error, TFRD_ERROR_USAGE, "rank=\"auto\": %s is \"%s\", which is not a count", name, text);
    return TFRD_OK;
}

/* Every rank must come to the same number, so machines with unlike numbers of ranks count as one. */
static uint64_t count_nodes(const struct launcher *launcher, uint64_t world_size)
{
    uint64_t nodes, local_size;
    tfrd_error ignored;
    if (read_variable(launcher->nodes, &nodes, &ignored) || read_variable(launcher->local_size, &local_size, &ignored))
        return 1;
    if (nodes == UNSET && local_size && world_size % local_size == 0)
        nodes = world_size / local_size;
    return nodes && nodes <= 1 << 16 && world_size % nodes == 0 ? nodes : 1;
}

static int ask_launcher(struct placement *found, const struct launcher *launcher, tfrd_error *error)
{
    uint64_t rank, size;
    if (read_variable(launcher->rank, &rank, error) || read_variable(launcher->size, &size, error))
        return error->code;
    if (size == UNSET && (rank == UNSET || strcmp(launcher->size, "SLURM_STEP_NUM_TASKS") == 0))
        return TFRD_OK;
    if (rank == UNSET || size == UNSET)
        return error_set(
            error, TFRD_ERROR_USAGE,
            "rank=\"auto\": %s is set but %s is not\n  set both, or give rank and world_size to the loader",
            rank == UNSET ? launcher->size : launcher->rank, rank == UNSET ? launcher->rank : launcher->size);
    if (rank >= size)
        return error_set(error, TFRD_ERROR_USAGE, "rank=\"auto\": %s is %" PRIu64 ", which is not below %s, %" PRIu64,
                         launcher->rank, rank, launcher->size, size);
    *found = (struct placement){rank, size, count_nodes(launcher, size)};
    return TFRD_OK;
}

int rank_find(struct placement *found, struct placement known, struct placement given, tfrd_error *error)
{
    int code = TFRD_OK;
    *found = (struct placement){0};
    for (size_t i = 0; !code && !found->world_size && i < sizeof launchers / sizeof *launchers; i++)
        code = ask_launcher(found, &launchers[i], error);
    if (known.world_size)
        *found = (struct placement){known.rank, known.world_size,
                                    !code && found->world_size == known.world_size ? found->nodes : 1};
    else if (code)
        return code;
    else if (!found->world_size)
        *found = (struct placement){0, 1, 1};

    if (given.world_size != 1 && given.world_size != found->world_size)
        return error_set(error, TFRD_ERROR_USAGE,
                         "world_size is %" PRIu64 ", but rank=\"auto\" found a job of %" PRIu64
                         "\n  give rank too, or neither",
                         given.world_size, found->world_size);
    found->nodes = given.nodes != 1 ? given.nodes : found->nodes;
    return TFRD_OK;
}
