/*
 * guard_unbounded_delete.c
 *		Refusing statements with which each run would remove the rows of the others.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "guards/guards.h"

#define WIPES_OTHERS "Each run would remove or change the rows of the other intervals."
#define ADD_BOUNDS "Limit it to the run's interval, as in date = :date or " HALF_OPEN_BOUNDS "."

#define BIT(builtin) (1U << (builtin))
#define CYCLIC_MARKERS                                                                             \
	(BIT(BUILTIN_MONTH) | BIT(BUILTIN_DAY) | BIT(BUILTIN_HOUR) | BIT(BUILTIN_MINUTE) |             \
	 BIT(BUILTIN_ISO_WEEKDAY) | BIT(BUILTIN_IS_WEEKDAY))

static void
object(const Review *review, const Part *part, const char *message)
{
	guard_object(review, (Objection){.guard = GUARD_UNBOUNDED_DELETE,
									 .offset = part->offset,
									 .message = message,
									 .detail = WIPES_OTHERS,
									 .remedy = ADD_BOUNDS});
}

/* Reloading "everything from :date on" loses nothing, so a side may be open if the source's is. */
static int
sides_of_source(const Part *source)
{
	int sides = 0;
	ListCell *cell;

	foreach (cell, source->comparisons)
		sides |= comparison_sides(lfirst(cell));
	return sides == 0 && source->terms != NIL ? BOUNDED : sides;
}

/* As in "hour = :hour" with no date, which the source has. The hour comes round every day. */
static bool
comes_round_again(const Review *review, const Part *removal, const Part *source)
{
	bits32 used = removal->builtins;
	Grain cycle = (used & BIT(BUILTIN_MONTH)) != 0  ? GRAIN_YEAR
				  : (used & BIT(BUILTIN_DAY)) != 0  ? GRAIN_MONTH
				  : used == BIT(BUILTIN_MINUTE)     ? GRAIN_HOUR
				  : (used & BIT(BUILTIN_HOUR)) != 0 ? GRAIN_DAY
													: GRAIN_WEEK;

	return (used & ~CYCLIC_MARKERS) == 0 && (source->builtins & ~CYCLIC_MARKERS) != 0 &&
		   review->use->runs > grain_longest(cycle) / review_interval_length(review);
}

static void
check_condition(const Review *review, const ReviewedStatement *reviewed, const Part *removal,
				const char *what)
{
	const Part *source = review_source(reviewed);
	int open_sides = sides_of_source(source) & ~removal->sides;

	if (removal->builtins == 0)
		object(review, removal, psprintf("%s has no time marker in its condition", what));
	else if (removal->sides == 0)
		object(review, removal, psprintf("%s also applies to rows outside the interval", what));
	else if (open_sides != 0)
		object(review, removal,
			   psprintf("%s has no %s bound in time", what,
						open_sides == BOUNDED_BELOW ? "lower" : "upper"));
	else if (comes_round_again(review, removal, source))
		object(review, removal,
			   psprintf("%s has only markers whose values come round again", what));
	else if (removal_is_too_wide(review, reviewed, removal))
		object(review, removal,
			   psprintf("%s spans more time than the interval and the source", what));
}

static bool
is_named_later(const Review *review, const ReviewedStatement *after, const char *name)
{
	const Tokens *tokens = review->text->tokens;

	for (int i = after->statement->range.end; i < tokens->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if ((token_is_name(tokens, i) && strcmp(token_at(tokens, i)->value, name) == 0) ||
			token_is_any_word(tokens, i, "call do"))
			return true;
	}
	return false;
}

/* Emptying a table is right for a staging table, which a later statement or asset reads. */
static void
check_emptying(const Review *review, const ReviewedStatement *reviewed)
{
	const Node *raw = reviewed->statement->raw->stmt;
	const char *table = review_target(reviewed)->relname;

	if ((IsA(raw, DeleteStmt) && ((const DeleteStmt *) raw)->whereClause != NULL) ||
		review_source(reviewed)->builtins == 0 || review->use->first.pipeline != NULL ||
		reviewed->analysis == NULL || is_named_later(review, reviewed->refill, table))
		return;
	object(review, linitial(reviewed->parts),
		   psprintf("all of \"%s\" is removed before one interval is inserted", table));
}

void
guard_unbounded_delete(const Review *review, const ReviewedStatement *reviewed)
{
	bool replace = reviewed->statement->kind == STATEMENT_REPLACE_WHERE;
	ListCell *cell;

	if (review->use->runs <= 1)
		return;
	if (reviewed->refill != NULL)
	{
		check_emptying(review, reviewed);
		return;
	}
	foreach (cell, reviewed->parts)
	{
		if (((Part *) lfirst(cell))->kind == PART_REMOVAL)
			check_condition(review, reviewed, lfirst(cell),
							replace ? "REPLACE WHERE" : "WHEN NOT MATCHED BY SOURCE");
	}
}
