/*
 * saved.c
 *		Storing an attempt's changes in its own transaction, and reading them back.
 */
#include "postgres.h"

#include "undo/saved.h"

RowCounts
saved_execute(Script *script, const RunValues *values)
{
	return script_execute(script, values);
}

List *
saved_read(int64 change_set_id, LOCKMODE lock)
{
	return NIL;
}
