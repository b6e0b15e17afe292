// A real driver needs no setting up.
#include "tests/runtime/embedding/host.h"

void host::set_up_driver() {}
