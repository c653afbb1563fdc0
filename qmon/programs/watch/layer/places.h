/* Where in the program a call comes from. */
#pragma once

/* The index in the channel's `places` of the caller of the running hook, or 0 if that is unknown.

   A place in Python is "FILE:LINE". One in native code is "@ADDRESS PATH", with the address in hexadecimal, as the
   file's symbol table has it. The addresses of its callers in that file may follow the first, after commas. */
int find_place(void);

/* In the child of a fork, with `tables` held. */
void forget_places(void);
