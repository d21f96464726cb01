#include <errno.h>
#include <fcntl.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/command.h"
#include "net/tls.h"

static int save(const char *path, const char *text, tfrd_error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EEXIST)
        return error_set(error, TFRD_ERROR_ACCESS, "%s exists\n  remove it first, if every client is to get a new key",
                         path);
    int code = fd >= 0 && io_write(fd, text, strlen(text)) && fsync(fd) == 0
                   ? TFRD_OK
                   : error_system(error, errno, "cannot write %s", path);
    if (fd >= 0 && code)
        unlink(path);
    if (fd >= 0)
        close(fd);
    return code;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"output", required_argument, NULL, 'o'}, {0}};
    const char *path = NULL;
    while (command_option(&command_keygen, argc, argv, "o:", options) != OPTION_END)
        path = optarg;
    if (!path && optind < argc)
        path = argv[optind++];
    if (optind < argc)
        return command_misuse(&command_keygen, "unexpected argument \"%s\"", argv[optind]);

    struct key key;
    char text[2 * KEY_BYTES + 2];
    tfrd_error error;
    if (RAND_priv_bytes(key.bytes, KEY_BYTES) != 1) {
        error_write(&error, TFRD_ERROR_UNAVAILABLE, "the system gives no random numbers");
        return command_fail(&error);
    }
    for (size_t i = 0; i < KEY_BYTES; i++)
        snprintf(text + 2 * i, 4, "%02x\n", key.bytes[i]);
    if (!path)
        fputs(text, stdout);
    return path && save(path, text, &error) ? command_fail(&error) : EXIT_SUCCESS;
}

const struct command command_keygen = {
    "keygen",
    "make a key for remote fetching",
    "usage: tfrd keygen [[-o | --output] FILE]\n\n"
    "Writes a random 256-bit key to a new FILE that only you can read, or to standard output. Give the same file as\n"
    "key_file to the daemon that listens and to the loaders that fetch from it.\n",
    run,
};
