/*
 * aliases.h
 *		Terms that have been given a name, as in WITH p AS (SELECT :end_date::date AS last_day).
 */
#ifndef BACKFILL_ALIASES_H
#define BACKFILL_ALIASES_H

#include "guards/terms.h"

/* Add those of a raw tree of "sql" to the list. */
extern List *aliases_collect(List *aliases, const SqlText *sql, Node *tree);

/* A copy of the term that p.name or (SELECT name FROM p) stands for, or NULL. */
extern Term *aliases_find(const List *aliases, const Node *node);

#endif
