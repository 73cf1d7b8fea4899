/*
 * warnings.h
 *		SQL that is probably not what was meant, but may be.
 *
 * A warning is one string with its remedy, because it is also stored. The functions for one
 * statement return a list of them, or one or NULL.
 */
#ifndef BACKFILL_WARNINGS_H
#define BACKFILL_WARNINGS_H

#include "guards/review.h"

/* All of them, as char *, each once. */
extern List *warnings_collect(const Review *review);

extern List *warn_of_full_scans(const ReviewedStatement *reviewed);
extern char *warn_of_narrowed_source(const ReviewedStatement *reviewed);

/* The table that a partition belongs to, at the top; any other table itself. */
extern Oid warnings_root_table(Oid table);

#endif
