/*
 * log_table.h
 *		How writers, takers and readers share the tables source and source_change.
 */
#ifndef BACKFILL_LOG_TABLE_H
#define BACKFILL_LOG_TABLE_H

#include "stale/range_set.h"
#include "store/record.h"

typedef struct LoggedSource
{
	Oid relation;         /* InvalidOid if there is no such source */
	NameData time_column; /* empty if it has none */
} LoggedSource;

/* The source as last committed, at any isolation level. This keeps no lock. */
extern LoggedSource log_find_source(int64 source_id);

/*
 * See to it that the log covers the set once this transaction has committed, which it is about to
 * do or to prepare for. "writer" is a dataset, or 0.
 */
extern void log_append(int64 source_id, RangeSet *set, int64 writer, bool is_preparing);

/* Add the set's ranges in the middle of a transaction, relying on no row. */
extern void log_insert(int64 source_id, RangeSet *set, int64 writer);

typedef void (*LogVisitor)(void *arg, const Record *row);

/* Visit the source's rows that the active snapshot sees. */
extern void log_read(int64 source_id, LogVisitor visit, void *arg);

/* Also delete them, and wait for the writers that rely on them. The source's row must be locked. */
extern void log_take(int64 source_id, LogVisitor visit, void *arg);

#endif
