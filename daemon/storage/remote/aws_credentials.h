/* Looks for AWS credentials where AWS's own tools do: in the environment, by web identity, in the profile, at the
 * container's endpoint, and at the instance's metadata server. Blocks; safe on any thread. */
#pragma once

#include "storage/remote/credentials.h"

credentials_search aws_find_credentials;

/* Reads the JSON that a credential_process or a server gives. It is not trusted. */
bool aws_parse_credentials(struct bytes json, struct credentials *found);
