/* What the commands of the tfrd program share. Each lives in its own file, and main.c lists them. */
#pragma once

#include <getopt.h>

#include "proto/error.h"

enum { EXIT_MISUSE = 2 };

/* What command_option returns when it has no option to give. */
enum { OPTION_END = -1 };

struct command {
    const char *name;
    const char *summary;               /* one line, for `tfrd --help` */
    const char *help;                  /* all of `tfrd NAME --help`, from "usage:" on */
    int (*run)(int argc, char **argv); /* argv[0] is the name; returns the exit status */
};

extern const struct command command_bench, command_head, command_index, command_inspect, command_keygen, command_pack,
    command_preview, command_serve, command_status, command_stop, command_verify;

/* getopt_long that answers -h and --help, and exits with EXIT_MISUSE at an unknown or incomplete option. */
int command_option(const struct command *command, int argc, char **argv, const char *letters,
                   const struct option *options);

/* Prints the message and where to find help, and returns EXIT_MISUSE. */
int command_misuse(const struct command *command, const char *format, ...) PRINTF_LIKE(2, 3);

/* Prints the error, and returns EXIT_MISUSE for TFRD_ERROR_USAGE, else EXIT_FAILURE. */
int command_fail(const tfrd_error *error);

#define INDEX_HELP                                                                                                     \
    "  --index FOLDER_OR_URL\n"                                                                                        \
    "           where `tfrd index --index` stored the shards' index\n"
#define SOURCE_HELP "  SOURCE   a file, a folder, a glob in quotes, or name@N for a set of N shards; also as a URL\n"
