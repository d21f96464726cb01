#include "cli/ask.h"
#include "cli/command.h"

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        {"socket", required_argument, NULL, 's'}, {"address", required_argument, NULL, 's'}, {0}};
    const char *socket = NULL;
    while (command_option(&command_stop, argc, argv, "", options) != OPTION_END)
        socket = optarg;
    if (optind < argc)
        return command_misuse(&command_stop, "unexpected argument \"%s\"", argv[optind]);
    char path[PATH_MAX];
    tfrd_error error;
    return ask_find(socket, path, &error) || ask_to_stop(path, &error) ? command_fail(&error) : EXIT_SUCCESS;
}

const struct command command_stop = {
    "stop",
    "stop a daemon",
    "usage: tfrd stop [--socket PATH | --address PATH]\n\n"
    "Stops the daemon at PATH, else at $TFRD_ADDRESS, else your own, else the system's. Only its user and root may.\n"
    "Its trainers lose nothing: they start another daemon, or wait for one, and go on.\n",
    run,
};
