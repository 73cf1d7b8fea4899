/*
 * changes.h
 *		What one attempt has changed, as the difference between its tables before and after it.
 */
#ifndef BACKFILL_CHANGES_H
#define BACKFILL_CHANGES_H

#include "nodes/execnodes.h"
#include "utils/tuplestore.h"

#include "statement/statement.h"

/* No row that is here before is also here after, and no value is out of line in the table. */
typedef struct TableChanges
{
	Oid relid; /* the table that the statements wrote; a partitioned one stands for its parts */
	TupleDesc type;   /* of all these rows: the table's own, with dropped columns */
	Bitmapset *added; /* numbers of columns that are newer than the rows, and null in them */
	Tuplestorestate *deleted;
	Tuplestorestate *inserted;
	Tuplestorestate *before; /* the nth of these was updated to the nth of those */
	Tuplestorestate *after;
	int kilobytes;      /* that each of those may keep in memory */
	Bitmapset *as_text; /* the numbers of the columns that hold text: see format_avoid_checks */
} TableChanges;

/*
 * With no rows, in the current memory context and resource owner. The table must be locked. Its
 * position in its list, from 0, decides its share of work_mem.
 */
extern TableChanges *table_changes_create(Oid relid, int position);

/* Changes are a list of TableChanges, in the order in which the tables were first written. */
extern void changes_free(List *changes);

/*
 * As script_execute. The stores are yet unread. A table that ends as it began is left out, unless
 * the current user may not see its rows.
 */
extern RowCounts changes_of_script(Script *script, const RunValues *values, List **changes);

#endif
