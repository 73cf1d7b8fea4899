/*
 * merge.h
 *		Executing MERGE with stars and WHEN NOT MATCHED BY SOURCE.
 */
#ifndef BACKFILL_MERGE_H
#define BACKFILL_MERGE_H

#include "statement/shape.h"

extern void merge_execute(Execution *execution);

extern bool merge_has_clause(const Statement *statement, ClauseKind kind);
extern bool merge_has_star(const Statement *statement);

/* A new step's text, up to the end of the ON condition. */
extern SqlText *merge_start_step(const Statement *statement, const Shape *shape);

#endif
