/*
 * guards.h
 *		Refusing SQL that would lose data and report success.
 */
#ifndef BACKFILL_GUARDS_H
#define BACKFILL_GUARDS_H

#include "guards/review.h"

#define GUARD_UNBOUNDED_DELETE "unbounded_delete"
#define GUARD_GRAIN "grain"
#define GUARD_END_BOUND "end_bound"

/* The guards that "allow" names, each once, as String nodes. Refuses an unknown name. */
extern List *guards_allowed(const List *allow);

/* Raise the error of the first guard that objects and is not switched off. */
extern void guards_apply(const Review *review);

/* What a guard has against the SQL. */
typedef struct Objection
{
	const char *guard;
	int offset; /* in text->sql */
	const char *message;
	const char *detail;
	const char *remedy;
} Objection;

/* Raise the error, unless the guard is switched off. */
extern void guard_object(const Review *review, Objection objection);

extern void guard_unbounded_delete(const Review *review, const ReviewedStatement *reviewed);
extern void guard_end_bound(const Review *review, const ReviewedStatement *reviewed);

/* Does it certainly remove a longer span than both the interval and what the source brings? */
extern bool removal_is_too_wide(const Review *review, const ReviewedStatement *reviewed,
								const Part *removal);

/* The two halves of "grain": markers that pick too little of an interval, and too much. */
extern void guard_fine_markers(const Review *review);
extern void guard_coarse_markers(const Review *review, const ReviewedStatement *reviewed);

#define HALF_OPEN_BOUNDS ">= :interval_start AND < :interval_end"

#endif
