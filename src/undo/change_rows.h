/*
 * change_rows.h
 *		The rows that backfill_diff and backfill_changes return, and who may see them.
 */
#ifndef BACKFILL_CHANGE_ROWS_H
#define BACKFILL_CHANGE_ROWS_H

#include "undo/changes.h"

/* Where changes come from, and so what the first three columns of their rows hold. */
typedef struct ChangeSource
{
	int64 run_id;
	const char *label; /* or NULL */
	const char *asset;
} ChangeSource;

/* May the current user select every row and column of the table, which must be locked? */
extern bool change_rows_may_see(Oid relid);

/* Raise 42501 if not. */
extern void change_rows_require_access(Oid relid);

/*
 * Check that for each of a list of TableChanges, and add at most "limit" rows to a materialized
 * result of (run_id, label, asset, target, change, old, new, changed). Returns how many changes
 * there are, added or not. Call it as the user who asks.
 */
extern int64 change_rows_return(ReturnSetInfo *set, const ChangeSource *source, List *changes,
								int64 limit);

#endif
