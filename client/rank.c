#include "client/rank.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/quantity.h"

#define UNSET UINT64_MAX
#define MOST_RANKS (1 << 24)
#define MOST_NODES (1 << 16)
#define FIRST_SPECIAL_STEP UINT64_C(0xfffffff0) /* Slurm numbers a batch script and salloc's shell from here */

static const struct placement alone = {0, 1, 1};

/* The names of a launcher's variables. `nodes` may be NULL. */
struct launcher {
    const char *rank, *size, *nodes;
};

static bool is_set(const char *name)
{
    const char *text = getenv(name);
    return text && *text;
}

static int read_variable(const char *name, uint64_t *value, tfrd_error *error)
{
    *value = UNSET;
    if (!name || !is_set(name))
        return TFRD_OK;
    const char *text = getenv(name);
    if (!text || !quantity_parse_count(text, value) || *value > MOST_RANKS)
        return error_set(error, TFRD_ERROR_USAGE, "rank=\"auto\": %s is \"%s\", which is not a count", name,
                         text ? text : "");
    return TFRD_OK;
}

/* Machines that cannot each have an equal run of ranks count as one. */
static uint64_t count_nodes(const struct launcher *launcher, uint64_t world_size)
{
    uint64_t nodes;
    tfrd_error ignored;
    if (read_variable(launcher->nodes, &nodes, &ignored) || nodes == 0 || nodes > MOST_NODES)
        return 1;
    return world_size % nodes == 0 ? nodes : 1;
}

static int refuse_half(const char *present, const char *absent, tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_USAGE,
                     "rank=\"auto\": %s is set but %s is not\n  set both, or give rank and world_size to the loader",
                     present, absent);
}

static int ask_launcher(struct placement *found, struct launcher launcher, tfrd_error *error)
{
    uint64_t rank, size;
    if (read_variable(launcher.rank, &rank, error) || read_variable(launcher.size, &size, error))
        return error->code;
    if (rank == UNSET)
        return refuse_half(launcher.size, launcher.rank, error);
    if (size == UNSET)
        return refuse_half(launcher.rank, launcher.size, error);
    if (rank >= size)
        return error_set(error, TFRD_ERROR_USAGE, "rank=\"auto\": %s is %" PRIu64 ", which is not below %s, %" PRIu64,
                         launcher.rank, rank, launcher.size, size);
    *found = (struct placement){rank, size, count_nodes(&launcher, size)};
    return TFRD_OK;
}

static bool is_present(struct launcher launcher)
{
    return is_set(launcher.rank) || is_set(launcher.size);
}

/* A job's own script has the job's SLURM_NTASKS and a SLURM_PROCID of 0, and yet runs only once. */
static bool is_slurm_script(void)
{
    const char *text = getenv("SLURM_STEP_ID");
    uint64_t step;
    bool is_step = text && quantity_parse_count(text, &step) && step < FIRST_SPECIAL_STEP;
    return !is_step && (is_set("SLURM_JOB_ID") || is_set("SLURM_JOBID"));
}

static int ask_slurm(struct placement *found, tfrd_error *error)
{
    static const struct launcher step = {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES"};
    static const struct launcher job = {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_NNODES"};
    if (is_set(step.size))
        return ask_launcher(found, step, error);
    if (!is_slurm_script())
        return is_present(job) ? ask_launcher(found, job, error) : TFRD_OK;

    /* Task 0 has taken itself for the whole job, so the others must not go on. */
    uint64_t rank;
    int code = read_variable(step.rank, &rank, error);
    return !code && rank != UNSET && rank != 0 ? refuse_half(step.rank, step.size, error) : code;
}

/* Lightning's own launcher runs the script again for each further device. Until the process group is up, these copies
 * must see what the first saw before it launched them. */
static bool is_lightning_launch(void)
{
    return !is_set("RANK") && is_set("WORLD_SIZE") && is_set("NODE_RANK") && is_set("LOCAL_RANK");
}

/* The innermost launcher first: torchrun or mpirun may run under Slurm. */
static int ask_launchers(struct placement *found, tfrd_error *error)
{
    static const struct launcher torchrun = {"RANK", "WORLD_SIZE", "GROUP_WORLD_SIZE"};
    static const struct launcher open_mpi = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_MCA_orte_num_nodes"};

    /* Under MPICH's mpiexec, only some ranks may have inherited the variables of a Slurm step. */
    const struct launcher pmi = {"PMI_RANK", "PMI_SIZE", is_set("MPI_LOCALNRANKS") ? NULL : "SLURM_STEP_NUM_NODES"};

    *found = alone;
    if (is_lightning_launch())
        return TFRD_OK;
    if (is_present(torchrun))
        return ask_launcher(found, torchrun, error);
    if (is_present(open_mpi))
        return ask_launcher(found, open_mpi, error);
    if (is_present(pmi))
        return ask_launcher(found, pmi, error);
    return ask_slurm(found, error);
}

int rank_find(struct placement *found, struct placement known, struct placement given, tfrd_error *error)
{
    if (given.world_size == 1) {
        *found = (struct placement){0, 1, given.nodes ? given.nodes : 1};
        return TFRD_OK;
    }
    int code = ask_launchers(found, error);
    if (known.world_size) {
        bool is_same_job = !code && found->world_size == known.world_size;
        *found = (struct placement){known.rank, known.world_size, is_same_job ? found->nodes : 1};
    } else if (code) {
        return code;
    }
    if (given.world_size && given.world_size != found->world_size)
        return error_set(error, TFRD_ERROR_USAGE,
                         "world_size is %" PRIu64 ", but rank=\"auto\" found a job of %" PRIu64
                         "\n  give rank too, or neither",
                         given.world_size, found->world_size);
    if (given.nodes)
        found->nodes = given.nodes;
    return TFRD_OK;
}

static uint64_t greatest_common_divisor(uint64_t a, uint64_t b)
{
    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

int rank_assign(struct options *options, struct placement job, tfrd_error *error)
{
    options->rank = job.rank;
    options->world_size = job.world_size;
    options->nodes = job.nodes;
    int code = options_check(options, error);
    if (code)
        return code;
    if (job.world_size % options->replicas)
        return error_set(error, TFRD_ERROR_USAGE,
                         "replicas is %" PRIu64 ", which does not divide world_size, %" PRIu64 "\n"
                         "  replicas is the number of consecutive ranks that get the same batches",
                         options->replicas, job.world_size);
    options->rank /= options->replicas;
    options->world_size /= options->replicas;

    /* Machines that a group of replicas spans read the same, and so count as one. */
    options->nodes = greatest_common_divisor(job.nodes, options->world_size);
    return TFRD_OK;
}
