/* The tfrd program: finds the command and runs it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macro.h"
#include "cli/command.h"

static const struct command *const commands[] = {
    &command_inspect, &command_head,  &command_verify, &command_index, &command_pack,   &command_preview,
    &command_bench,   &command_serve, &command_status, &command_stop,  &command_keygen,
};

static void print_usage(FILE *to)
{
    fputs("usage: tfrd COMMAND [ARGUMENT...]\n\nShuffled, ready batches from TFRecord files.\n\n", to);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(to, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`tfrd COMMAND --help` says more. Exit status: 0, 1 for a failure, 2 for misuse.\n", to);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_MISUSE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("tfrd " TFRD_BUILD_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (strcmp(argv[1], commands[i]->name) == 0)
            return commands[i]->run(argc - 1, argv + 1);
    }
    fprintf(stderr, "tfrd: there is no command \"%s\"\n  see `tfrd --help`\n", argv[1]);
    return EXIT_MISUSE;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_SUCCESS) {
        fprintf(stderr, "tfrd: cannot write the output: %s\n", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
