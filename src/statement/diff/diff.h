/*
 * diff.h
 *		Comparing a stored source with the target's rows in one pass, so that the steps which write
 *		are given only the rows that differ.
 */
#ifndef BACKFILL_DIFF_H
#define BACKFILL_DIFF_H

#include "nodes/lockoptions.h"

#include "statement/shape.h"

typedef struct Diff Diff;

typedef enum ScanOutcome
{
	SCAN_DONE,
	SCAN_NOT_BEGUN,
	SCAN_ABANDONED /* the diff is spoilt, and can only be ended */
} ScanOutcome;

/* Once the source has been read: may rows be skipped in this run? */
extern bool diff_applies(const Shape *shape, const SourceRows *source);

extern Diff *diff_begin(Execution *execution, const Shape *shape, SourceRows *source);

/* A step that selects old rows, as comparison.h lays them out. No row may be selected twice. */
extern Step diff_step(Diff *diff, const SqlText *sql);

/* Execute such a step, unless it finds far more rows than the source has. */
extern ScanOutcome diff_scan(Diff *diff, const SqlText *sql);

/* After the last such step. Returns how many old rows are already what would be written. */
extern int64 diff_finish(Diff *diff);

/*
 * Lock the removable old rows that no new row is paired with. If that fails, the statement must
 * find them by its own condition.
 */
extern bool diff_lock_removed(Diff *diff, LockTupleMode mode);

/*
 * Execute a step on the rows that were locked. In place of the stored source, it reads a relation
 * of the same name that has their addresses. The condition joins that with the target.
 */
extern void diff_remove(Diff *diff, const SqlText *sql);
extern void sql_add_address_condition(SqlText *sql, const Shape *shape);

/* Drop from the stored source the rows that would change nothing, and count what they spare. */
extern void diff_skip_unchanged(Diff *diff);

extern void diff_end(Diff *diff);

#endif
