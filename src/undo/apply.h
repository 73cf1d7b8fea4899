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

	/* For messages. The last two may be 0. */
	int64 backfill_id; /* whose changes they are */
	int64 run_id;
	bool is_alone;    /* backfill_undo was given that run */
	int64 broken_run; /* an earlier run of the undo that has not succeeded */
	int64 later_run;  /* a run of the original that wrote the same table later, and is not undone */
} ConflictPolicy;

/*
 * As the current user, at READ COMMITTED and with an active snapshot. It takes a list of
 * TableChanges, whose tables are locked. Rows that are left as they are count as unchanged.
 */
extern RowCounts changes_take_back(const List *changes, const ConflictPolicy *policy,
								   int64 *overwritten);

#endif
