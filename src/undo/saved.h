/*
 * saved.h
 *		Storing an attempt's changes in its own transaction, and reading them back.
 */
#ifndef BACKFILL_SAVED_H
#define BACKFILL_SAVED_H

#include "storage/lockdefs.h"

#include "undo/changes.h"

/* As script_execute, and store a change set for the attempt. */
extern RowCounts saved_execute(Script *script, const RunValues *values);

/*
 * A change set as a list of TableChanges, whose tables it locks in this mode. It raises an error if
 * a table is gone, or its columns no longer fit.
 *
 * A mode for writing means that the old rows are to be put back. A statement does not check a value
 * that already has its column's domain, so they are then checked here, as the current user.
 *
 * Any weaker mode means that they are to be shown. The current user must then be allowed to see
 * them, which is asked before any value is read, since an input function's error may quote one.
 */
extern List *saved_read(int64 change_set_id, LOCKMODE lock);

#endif
