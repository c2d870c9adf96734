/* A function here may declare fewer parameters than CANN's: it ignores the rest. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CARDS = 2 };
enum { OK = 0, BAD_CARD = 107001, NO_CONTEXT = 107002, FAILED = 161002, NO_MEMORY = 207001 };
enum { UNSUPPORTED = 207000 }; /* the plugin only warns of this one */

/* One argument of a function that is written in Python. */
typedef union { int64_t integer; double real; } Word;

extern int64_t graph_in_capture; /* its handle, or zero */

int card_in_use(void);
int call_python(const char *name, const Word *arguments);
int not_computed(const char *name);
