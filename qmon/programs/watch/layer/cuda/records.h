/* Reading the buffers in which CUPTI delivers a record of each command, some time after it has run. */
#pragma once

#include "cupti.h"

request_function give_buffer;
delivery_function take_buffer;
