#include "storage/traffic.h"

struct traffic traffic;
