/*
 * siblings.c
 *		Assets that are repeatable alone, but not beside another asset of their pipeline.
 *
 * Healing redoes one asset without the others, and long after them. So it must find its input as
 * the first run did, but for corrections.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "stale/later_runs.h"
#include "stale/repeatable.h"
#include "stale/uses.h"
#include "store/rows.h"

/* An update of other columns than those that are read makes no difference. */
static bool
matters_to(const Use *write, const Use *read)
{
	return read->kind == USE_READ && write->kind != USE_READ &&
		   (!write->has_columns || !read->has_columns ||
			list_intersection(write->columns, read->columns) != NIL);
}

static TimestampTz
start_of_rows(const Access *access, const Slice *run)
{
	Access read = {ACCESS_READ, access->table, access->dimensions};
	ListCell *cell;

	/* A timestamp that is kept in UTC starts with the run, though as a local time it may not. */
	foreach (cell, access->dimensions)
	{
		RowLimit *limit = ((Dimension *) lfirst(cell))->limit;

		if (line_of(limit->type) == LINE_LOCAL && limit_range(limit, run).low == run->start)
			return run->start;
	}
	return extent_time_read(accesses_extent(list_make1(&read), run), list_make1(read.table)).start;
}

/*
 * Does the access take rows from before its run that the run which starts there would not have
 * taken already? An hourly run that takes its whole day does not: the day's first run took the
 * same.
 */
static bool
reaches_back(const Access *access, const Slice *run)
{
	TimestampTz start = start_of_rows(access, run);
	Slice first;

	if (TIMESTAMP_IS_NOBEGIN(start))
		return true;
	first = slice_of_interval(start, start + (run->end - run->start));
	return start_of_rows(access, &first) < start;
}

/* A redo also runs the assets that empty and fill a staging table, if it may. */
static const char *
check_emptying(const char *table, const Sibling *other)
{
	if (other->is_repeatable && texts_contain(other->refilled, table))
		return NULL;
	return psprintf("it reads table %s, which asset \"%s\" empties whatever its interval", table,
					other->name);
}

static const char *
check_input(const Use *read, const Use *write, const Sibling *other, const Slice *run)
{
	const char *table = read->access->table;
	const char *verb = write->kind == USE_DELETE ? "deletes" : "changes";
	bool meets = accesses_meet(read->access, run, write->access, run);

	if (write->access->kind == ACCESS_CLEAR && write->kind == USE_DELETE)
		return psprintf(
			"it reads table %s, from which asset \"%s\" deletes rows whatever its interval", table,
			other->name);
	if (write->kind == USE_EMPTY)
		return check_emptying(table, other);
	if (meets && other->is_later)
		return psprintf("it reads rows of table %s that asset \"%s\" then %s%s", table, other->name,
						verb,
						write->kind == USE_DELETE || other->is_dependant
							? ""
							: " (if that should come first, name it in depends_on)");

	/*
	 * An asset that loads the rows, or updates them before they are read, only prepares the input.
	 * A redo then finds it as the first run did.
	 */
	if (write->kind == USE_LOAD || (write->kind == USE_UPDATE && meets) ||
		(!other->is_later && !reaches_back(write->access, run)))
		return NULL;
	if (access_meets_later_runs(read->access, run, write->access))
		return psprintf("it reads rows of table %s that a later run of asset \"%s\" %s", table,
						other->name, verb);
	return NULL;
}

static const char *
check_output(const Use *write, const Use *theirs, const Sibling *other, const Slice *run)
{
	const char *table = write->access->table;

	if (!accesses_meet(write->access, run, theirs->access, run))
		return NULL;
	if (other->is_later && !other->is_repeatable && write->access->kind == ACCESS_CHANGE &&
		theirs->kind != USE_READ)
		return psprintf("it would undo what asset \"%s\", which is not repeatable, then writes to "
						"table %s",
						other->name, table);

	/* This asset keeps the reader from being redone, so a late row would be used up unread. */
	if (!other->is_later && !other->is_vouched_for && write->kind != USE_LOAD &&
		matters_to(write, theirs))
		return psprintf("it would %s rows of table %s before asset \"%s\" has read them",
						write->kind == USE_UPDATE ? "change" : "delete", table, other->name);
	return NULL;
}

const char *
sibling_why_unrepeatable(const List *uses, const Sibling *other, const Slice *run)
{
	ListCell *mine;
	ListCell *theirs;

	foreach (mine, uses)
	{
		foreach (theirs, other->uses)
		{
			const Use *a = lfirst(mine);
			const Use *b = lfirst(theirs);
			const char *why = NULL;

			CHECK_FOR_INTERRUPTS();
			if (strcmp(a->access->table, b->access->table) != 0)
				continue;
			if (a->kind != USE_READ)
				why = check_output(a, b, other, run);
			else if (matters_to(b, a))
				why = check_input(a, b, other, run);
			if (why != NULL)
				return why;
		}
	}
	return NULL;
}
