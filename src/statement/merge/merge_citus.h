/*
 * merge_citus.h
 *		A MERGE into a table of Citus, as a DELETE, an UPDATE or an INSERT for each clause.
 */
#ifndef BACKFILL_MERGE_CITUS_H
#define BACKFILL_MERGE_CITUS_H

#include "statement/shape.h"

/* If not, the MERGE is left to Citus; or refused, if it has a BY SOURCE clause. */
extern bool merge_citus_can_split(const Statement *statement);

extern void merge_citus_execute(Execution *execution, const Shape *shape, SourceRows *rows);

#endif
