/*
 * guards.c
 *		The guards' names, their order and the form of their errors.
 */
#include "postgres.h"

#include "guards/guards.h"

#define ERRCODE_GUARD MAKE_SQLSTATE('B', 'F', '0', '1', '0')

/* This one is about the range, and the caller applies it. */
#define GUARD_FUTURE "future"

void
guards_check_names(const List *allow)
{
	ListCell *cell;

	foreach (cell, allow)
	{
		const char *name = lfirst(cell);

		if (strcmp(name, GUARD_UNBOUNDED_DELETE) != 0 && strcmp(name, GUARD_GRAIN) != 0 &&
			strcmp(name, GUARD_END_BOUND) != 0 && strcmp(name, GUARD_FUTURE) != 0)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("unknown guard \"%s\" in allow", name),
							errhint("The guards are %s, %s, %s and %s.", GUARD_UNBOUNDED_DELETE,
									GUARD_GRAIN, GUARD_END_BOUND, GUARD_FUTURE)));
	}
}

void
guard_object(const Review *review, Objection objection)
{
	ListCell *cell;

	foreach (cell, review->use->allow)
	{
		if (strcmp(lfirst(cell), objection.guard) == 0)
			return;
	}
	ereport(ERROR,
			(errcode(ERRCODE_GUARD), errmsg("guard %s: %s", objection.guard, objection.message),
			 errdetail("%s", objection.detail),
			 errhint("%s If the SQL is right as it is, pass allow => '{%s}'.", objection.remedy,
					 objection.guard),
			 markers_errposition(review->text, objection.offset)));
}

void
guards_apply(const Review *review)
{
	ListCell *cell;

	foreach (cell, review->statements)
	{
		guard_unbounded_delete(review, lfirst(cell));
		guard_end_bound(review, lfirst(cell));
		guard_coarse_markers(review, lfirst(cell));
	}
	guard_fine_markers(review);
}
