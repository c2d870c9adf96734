/* What the plugin asks of a communicator from its own threads. kernels/collectives.py moves the data. */
#include "stub.h"

int HcclGetCommName(intptr_t communicator, char *name) { return strcpy(name, "stub"), OK; }
int HcclGetCommAsyncError(intptr_t communicator, int *error) { return *error = OK; }
