/*
 * merge.h
 *		Executing MERGE with stars and WHEN NOT MATCHED BY SOURCE.
 */
#ifndef BACKFILL_MERGE_H
#define BACKFILL_MERGE_H

#include "statement/shape.h"

extern void merge_execute(Execution *execution);

extern List *merge_clauses(const Statement *statement, ClauseKind kind);
extern bool merge_has_clause(const Statement *statement, ClauseKind kind);
extern bool merge_has_star(const Statement *statement);

/* Is the column of the target one of those that the clause's star stands for? */
extern bool merge_star_writes(const Statement *statement, const MergeClause *clause,
							  const FormData_pg_attribute *column);

/* NULL if the clause has no star. */
extern const Star *merge_star_of(const Shape *shape, const MergeClause *clause);

/* A new step's text, up to the end of the ON condition. */
extern SqlText *merge_start_step(const Statement *statement, const Shape *shape);

/* Add what SET * stands for. */
extern void merge_add_assignments(SqlText *sql, const Star *star);

/* Add "... AND ", for the rows that the nth of some clauses takes and no earlier one does. */
extern void merge_add_clause_applies(SqlText *sql, const List *clauses, int n);

/* Add a condition, in parentheses, for the rows on which some of the clauses could act. */
extern void merge_add_any_condition(SqlText *sql, const List *clauses);

/* The nth BY SOURCE clause as a DELETE or an UPDATE. */
extern void merge_remove_plainly(Execution *execution, const Shape *shape, const List *clauses,
								 int n);

#endif
