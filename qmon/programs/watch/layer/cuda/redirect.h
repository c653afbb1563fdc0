/* Getting between a library and its callers, without having been loaded before them. */
#pragma once

/* Sends the calls that loaded files make to the function `name` to `replacement`. With `inside`, only those of the
   file that has that address. Nothing changes where the system forbids it. */
void redirect_calls(const char *name, void *replacement, const void *inside);

/* Has `replacement` found in place of `function` from now on: by dlsym, and by files that are yet to be linked. */
void redirect_symbol(void *function, void *replacement);
