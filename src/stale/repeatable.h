/*
 * repeatable.h
 *		Whether an interval of an asset can be loaded again without doubling or spoiling rows.
 *
 * Each answer is NULL if it can, or else the reason, as a phrase that fits after "since". What is
 * not proved is refused. Ask as the owner, under the asset's settings and with an active snapshot.
 */
#ifndef BACKFILL_REPEATABLE_H
#define BACKFILL_REPEATABLE_H

#include "reach/reach.h"

/* The script has no checks, and "next" is the interval after "run". This locks its tables. */
extern const char *script_why_unrepeatable(Script *script, const Slice *run, const Slice *next);

/* Another asset of the same pipeline. */
typedef struct Sibling
{
	const char *name;
	Reach *reach;
	bool is_later;      /* in the order in which a run executes them */
	bool is_repeatable; /* as defined, or else by its SQL */
} Sibling;

/* For an asset whose own SQL is repeatable, but that may share a table with the other. */
extern const char *sibling_why_unrepeatable(Reach *own, const Sibling *other, const Slice *run);

#endif
