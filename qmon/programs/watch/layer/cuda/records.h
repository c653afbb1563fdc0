/* Reading the buffers in which CUPTI delivers a record of each command, some time after it has run. */
#pragma once

#include "cupti.h"

request_function give_buffer;
delivery_function take_buffer;

/* IS_UPLOAD, IS_DOWNLOAD or neither. A direction is also the number of the name that `top` gives to such copies. */
int flags_of_copy(int direction);
