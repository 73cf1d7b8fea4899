/*
 * guards.c
 *		The guards' names, their order and the form of what they say.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "guards/guards.h"
#include "settings.h"

#define ERRCODE_GUARD MAKE_SQLSTATE('B', 'F', '0', '1', '0')

/* Further ones would only bury the first. */
#define MAX_MESSAGES 20

/* The names in "allow", each once, as String nodes. The last three are applied elsewhere. */
List *
guards_allowed(const List *allow)
{
	List *known = lappend(list_make5(makeString(GUARD_UNBOUNDED_DELETE), makeString(GUARD_GRAIN),
									 makeString(GUARD_END_BOUND), makeString("future"),
									 makeString("unordered")),
						  makeString("empty"));
	List *allowed = NIL;
	ListCell *cell;

	foreach (cell, allow)
	{
		CHECK_FOR_INTERRUPTS();
		if (!list_member(known, makeString(lfirst(cell))))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("unknown guard \"%s\" in allow", (char *) lfirst(cell)),
					errhint("The guards are unbounded_delete, grain, end_bound, future, unordered "
							"and empty."));
		allowed = list_append_unique(allowed, makeString(lfirst(cell)));
	}
	return allowed;
}

bool
guard_is_allowed(const Review *review, const char *guard)
{
	return list_member(review->allowed, makeString(unconstify(char *, guard)));
}

/* Several statements may give the same message. NULL is none. */
List *
messages_add(List *messages, char *message)
{
	ListCell *cell;

	if (message == NULL || list_length(messages) >= MAX_MESSAGES)
		return messages;
	foreach (cell, messages)
	{
		if (strcmp(lfirst(cell), message) == 0)
			return messages;
	}
	return lappend(messages, message);
}

/* One fault can trip two guards. Once the user has vouched for a statement, the rest are silent. */
void
guard_object(Review *review, const Flow *flow, Objection objection)
{
	if (objection.certainty == UNFOUNDED || flow == review->excused)
		return;
	if (guard_is_allowed(review, objection.guard))
		review->excused = flow;
	else if (backfill_strict || (objection.certainty == CERTAIN && !review->use->is_lenient))
		ereport(ERROR, errcode(ERRCODE_GUARD),
				errmsg("guard %s: %s", objection.guard, objection.message),
				errdetail("%s", objection.detail),
				errhint("%s If the SQL is right as it is, pass allow => '{%s}'.", objection.remedy,
						objection.guard),
				objection.offset >= 0 ? markers_errposition(review->text, objection.offset) : 0);
	else
		review->doubts = messages_add(
			review->doubts,
			psprintf("guard %s: %s. %s %s If the SQL is right as it is, pass allow => '{%s}'",
					 objection.guard, objection.message, objection.detail, objection.remedy,
					 objection.guard));
}

/* Raise the first refusal, or complete the review's warnings and doubts. */
void
guards_apply(Review *review)
{
	ListCell *cell;

	foreach (cell, review->use->first.slice.has_interval ? review->flows : NIL)
	{
		Flow *flow = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		guard_end_bound(review, flow);
		if (flow->table == NULL || flow_is_temporary(flow))
			continue;
		guard_removals(review, flow);
		guard_overwrites(review, flow);
		guard_repeats(review, flow);
	}
	if (review->use->first.slice.has_interval)
		guard_gaps(review);
	else if (markers_splitting(review->text->set)->columns != NIL)
		guard_pieces(review);
	warnings_collect(review);
	if (backfill_strict && review->doubts != NIL)
		ereport(ERROR, errcode(ERRCODE_GUARD), errmsg("%s", (char *) linitial(review->doubts)),
				errdetail("backfill.strict is on, which makes this warning a refusal."),
				errhint("If the SQL is right as it is, turn backfill.strict off for this call."));
}
