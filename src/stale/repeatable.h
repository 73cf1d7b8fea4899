/*
 * repeatable.h
 *		Whether an interval of an asset can be loaded again without doubling or spoiling rows.
 *
 * Each answer is NULL if it can, or else the reason, as a phrase that fits after "since". What is
 * not proved is refused. Ask as the owner, under the asset's settings and with an active snapshot.
 */
#ifndef BACKFILL_REPEATABLE_H
#define BACKFILL_REPEATABLE_H

#include "reach/limits.h"

/* The script has no checks, and "next" is the interval after "run". This locks its tables. */
extern const char *script_why_unrepeatable(Script *script, const Slice *run, const Slice *next);

/* Another asset of the same pipeline. */
typedef struct Sibling
{
	const char *name;
	List *uses;          /* as in uses.h */
	bool is_later;       /* in the order in which a run executes them */
	bool is_dependant;   /* it names this asset in depends_on */
	bool is_repeatable;  /* as defined, or else by its SQL */
	bool is_vouched_for; /* it is defined with repeatable => true */
	List *refilled; /* of the tables that it empties, those that are loaded before this asset */
} Sibling;

/* For an asset whose own SQL is repeatable, but that may share a table with the other. */
extern const char *sibling_why_unrepeatable(const List *uses, const Sibling *other,
											const Slice *run);

#endif
