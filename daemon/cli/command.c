#include "cli/command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

int command_option(const struct command *command, int argc, char **argv, const char *letters,
                   const struct option *options)
{
    char quiet_letters[64];
    snprintf(quiet_letters, sizeof quiet_letters, ":%s", letters);
    int option = getopt_long(argc, argv, quiet_letters, options, NULL);
    if (option != '?' && option != ':')
        return option;

    const char *word = argv[optind - 1];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        fputs(command->help, stdout);
        exit(EXIT_SUCCESS);
    }
    if (option == ':')
        exit(command_misuse(command, "%s needs a value", word));
    if (optopt && strncmp(word, "--", 2) != 0)
        exit(command_misuse(command, "there is no option -%c", optopt));
    exit(command_misuse(command, "there is no option %s", word));
}

int command_misuse(const struct command *command, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    fprintf(stderr, "tfrd %s: ", command->name);
    vfprintf(stderr, format, values);
    fprintf(stderr, "\n  see `tfrd %s --help`\n", command->name);
    va_end(values);
    return EXIT_MISUSE;
}

int command_fail(const tfrd_error *error)
{
    fprintf(stderr, "tfrd: %s\n", error->message);
    return error->code == TFRD_ERROR_USAGE ? EXIT_MISUSE : EXIT_FAILURE;
}
