/*
 * merge_compare.h
 *		Selecting the old rows that a MERGE compares with its source.
 */
#ifndef BACKFILL_MERGE_COMPARE_H
#define BACKFILL_MERGE_COMPARE_H

#include "statement/diff/diff.h"

/*
 * Complete the shape of a MERGE that may skip, from the analysis of its join; or find that it may
 * not after all. Its keys and the columns of its star are known.
 */
extern void merge_plan_comparison(Shape *shape, const Execution *execution, const Query *join);

/* A diff that has its old rows, and whether those include all that BY SOURCE could act on. */
extern Diff *merge_compare(Execution *execution, const Shape *shape, SourceRows *rows,
						   bool *has_found_unmatched);

#endif
