/* Following the program's calls, through CUPTI's callbacks. */
#pragma once

/* Returns CUPTI's status. */
int start_following(void);

/* For good, so that another user of CUPTI finds it free. */
void stop_following(void);
