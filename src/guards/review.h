/*
 * review.h
 *		A script as the guards and the warnings see it.
 */
#ifndef BACKFILL_REVIEW_H
#define BACKFILL_REVIEW_H

#include "guards/filters.h"
#include "guards/footprint.h"

typedef struct ReviewedStatement
{
	const Statement *statement;
	const AnalyzedStatement *analysis; /* NULL where it is left to the run */
	Oid target;                        /* the table that it writes, if there is one yet */
	List *parts; /* of Part: the source, then any ON or REPLACE WHERE, and so on */

	/* For a DELETE or TRUNCATE: the later INSERT that fills the table again, or NULL. */
	const struct ReviewedStatement *refill;

	Footprint footprint;

	/* Like an entry in a log: it reads no table, and no routine or later statement gets its values.
	 */
	bool aside;
} ReviewedStatement;

typedef struct Review
{
	const MarkedText *text;
	const ScriptUse *use;
	List *allowed;    /* from guards_allowed */
	List *statements; /* of ReviewedStatement */
} Review;

/* Fill in the parts and refills, once every statement has been analysed. */
extern void review_read(Review *review);

/* The part that chooses the rows to be written, which for a DELETE is in its refill. */
extern const Part *review_source(const ReviewedStatement *reviewed);

/* The name of the table that it writes, for a TRUNCATE the first; or NULL. */
extern const RangeVar *review_target(const ReviewedStatement *reviewed);

/* Is it a plain statement with that tag? */
static inline bool
review_is(const ReviewedStatement *reviewed, NodeTag tag)
{
	return reviewed->statement->kind == STATEMENT_PLAIN &&
		   nodeTag(reviewed->statement->raw->stmt) == tag;
}

/* Has the script a string, such as the body of a DO block, that may read markers we cannot see? */
extern bool review_has_hidden_markers(const Review *review);

/* The length of the first interval, in microseconds. */
static inline int64
review_interval_length(const Review *review)
{
	return script_use_length(review->use);
}

/* By how much two spans may differ and yet count as equal, given clock changes. */
static inline int64
review_slack(const Review *review)
{
	return review_interval_length(review) >= grain_shortest(GRAIN_DAY) ? 2 * USECS_PER_HOUR
																	   : USECS_PER_SEC;
}

#endif
