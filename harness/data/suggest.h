/* What the user probably meant by a misspelt word. Both lists end with NULL. */
#pragma once

/* The nearest name, lent; NULL if none is near. Case, and the kind of separator, do not count. */
const char *qc_suggest(const char *word, const char *const *names);
/* The end of a message: "did you mean 'inputs'?", or else "the choices are a, b and c". */
char *qc_suggestion(const char *word, const char *const *names);
/* "a, b and c", or for a long list "a, b, c and 7 more". */
char *qc_name_list(const char *const *names, int most);
