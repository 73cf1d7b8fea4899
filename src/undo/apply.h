/*
 * apply.h
 *		Taking one change set back.
 */
#ifndef BACKFILL_APPLY_H
#define BACKFILL_APPLY_H

#include "undo/changes.h"

#define ERRCODE_UNDO_CONFLICT MAKE_SQLSTATE('B', 'F', '0', '2', '3')

typedef enum ConflictAction
{
	ON_CONFLICT_FAIL,
	ON_CONFLICT_SKIP,
	ON_CONFLICT_OVERWRITE
} ConflictAction;

typedef struct ConflictPolicy
{
	ConflictAction action;

	/* For messages: whose changes they are, and an earlier run of the undo that failed, or 0. */
	int64 backfill_id;
	int64 run_id;
	int64 broken_run;
} ConflictPolicy;

/*
 * As the current user, at READ COMMITTED and with an active snapshot. It takes a list of
 * TableChanges, whose tables are locked. Rows that are left as they are count as unchanged.
 */
extern RowCounts changes_take_back(const List *changes, const ConflictPolicy *policy);

#endif
