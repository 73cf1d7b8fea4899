/*
 * guard_overwrites.c
 *		Runs that would each overwrite a bucket of time, such as a month, with their own part of it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "guards/guards.h"

#define MONDAY_WEEKS                                                                               \
	"For weeks that begin on Monday, as those of date_trunc do, pass schedule => '0 0 * * mon'."

/* What the keys of a statement are: how many name a bucket of time, and what the others tell. */
typedef struct Keys
{
	int buckets;
	bool is_guessed; /* one is a time that the limits say nothing of, but is longer than a run */
	bool tells_time; /* another could make a bucket shorter */
} Keys;

/* Would the value be the same in both runs, if the one time column in it lay in their intervals? */
static bool
would_be_shared(Node *value, Slice a, Slice b)
{
	List *columns = pull_var_clause(value, 0);
	Line line = list_length(columns) == 1 ? line_of(exprType(linitial(columns))) : LINE_NONE;
	Param start = {.xpr.type = T_Param,
				   .paramkind = PARAM_EXTERN,
				   .paramtypmod = -1,
				   .paramid = PARAM_OF(line == LINE_DATE ? BUILTIN_DATE : BUILTIN_INTERVAL_START),
				   .paramtype = line == LINE_DATE ? DATEOID : TIMESTAMPTZOID};
	Dimension key = {"key"};

	if (line >= LINE_DATE)
		key.limit = limit_of(
			&(Flow){.budget = 1000}, value,
			list_make1(fact_compare(linitial(columns), BTEqualStrategyNumber, (Node *) &start)));
	return key.limit != NULL && key.limit->rises &&
		   access_is_same(&(Access){.dimensions = list_make1(&key)}, a, b);
}

static Keys
read_keys(const Flow *flow, Slice a, Slice b)
{
	Keys keys = {0};
	ListCell *cell;

	foreach (cell, flow->keys)
	{
		char *name = get_attname(flow->relid, (AttrNumber) lfirst_int(cell), true);
		Line line =
			name != NULL
				? line_of(getBaseType(get_atttype(flow->relid, (AttrNumber) lfirst_int(cell))))
				: LINE_NONE;
		bool is_bucket = find_dimension(flow->matched, name) >= 0;

		if (!is_bucket && line >= LINE_DATE &&
			would_be_shared(value_of_key(flow, lfirst_int(cell)), a, b))
			is_bucket = keys.is_guessed = true;
		keys.buckets += is_bucket ? 1 : 0;
		keys.tells_time |= !is_bucket && (line >= LINE_DATE || name == NULL ||
										  strstr(name, "hour") || strstr(name, "minute"));
	}
	return keys;
}

/* If the source began a moment earlier, would its rows still fall into the same first bucket? */
static Certainty
cuts_first_bucket(const Flow *flow, Slice run)
{
	Slice earlier = slice_of_interval(run.start - 1, run.end);
	Certainty certainty;
	List *sources = main_sources(flow, run, &certainty);
	bool cuts = false;

	for (int i = 0;
		 list_length(sources) == 1 && i < list_length(((Access *) linitial(sources))->dimensions);
		 i++)
		cuts |= dimension_range(linitial(sources), i, earlier).low <
				dimension_range(linitial(sources), i, run).low;
	return cuts && flow->matched->dimensions != NIL &&
				   access_is_same(flow->matched, run, earlier) &&
				   access_is_closed(linitial(sources), run)
			   ? certainty
			   : UNFOUNDED;
}

/* Would weeks that begin on another day each have their own keys? */
static bool
fits_other_weeks(Access *keys, Slice run)
{
	for (int i = 1; i < 7 && llabs(run.end - run.start - 7 * USECS_PER_DAY) <= USECS_PER_HOUR; i++)
	{
		Slice a =
			slice_of_interval(run.start + i * USECS_PER_DAY, run.start + (i + 7) * USECS_PER_DAY);

		if (!access_meets_itself(keys, a, run_after(a)) &&
			!access_meets_itself(keys, run_after(a), run_after(run_after(a))))
			return true;
	}
	return false;
}

/* Can the statement's author see that a key is longer than a run? A view may hide it. */
static bool
shows_bucket(const Statement *statement, Slice run)
{
	bool shows = run.end - run.start < USECS_PER_DAY - USECS_PER_HOUR;

	for (int i = statement->range.first; i < statement->range.end; i++)
		shows |= token_is_word(statement->text->tokens, i, "date_trunc");
	return shows;
}

/* A key such as a month that neighbouring runs share, although each has only its own part of it. */
static void
check_buckets(Review *review, Flow *flow, Slice a, Slice b)
{
	Keys keys = read_keys(flow, a, b);
	const Statement *statement = flow->statement;
	const Dimension *bucket =
		flow->matched->dimensions != NIL ? linitial(flow->matched->dimensions) : NULL;
	Certainty certainty;

	/* The condition of an UPDATE stands for its key. */
	if (flow->updated != NULL && flow->aggregates && access_is_closed(flow->matched, a))
		keys.buckets = 1;
	if (keys.buckets == 0 || flow->accumulates ||
		(keys.buckets < list_length(flow->keys) && (!flow->aggregates || keys.tells_time)) ||
		!access_meets_itself(flow->matched, a, b))
		return;
	certainty = Max(sources_are_apart(flow, a, b), cuts_first_bucket(flow, b));
	certainty = Min(certainty, limits_are_whole(flow, a));

	/* A snapshot of the month's last day has this shape too, but not as a REPLACE by a time. */
	if (!statement_replaces_matches(statement) || !access_is_same(flow->matched, a, b) ||
		!shows_bucket(statement, a) ||
		(!keys.is_guessed && line_of(bucket->limit->type) < LINE_DATE))
		certainty = Min(certainty, LIKELY);
	guard_object(
		review, flow,
		(Objection){GUARD_GRAIN, certainty,
					token_at(review->text->tokens, statement->keys != NIL
													   ? linitial_int(statement->keys)
													   : statement->range.first)
						->start,
					psprintf("neighbouring runs write the same %s of %s, each from its own rows",
							 bucket != NULL ? bucket->name : "key", flow->table),
					"Only the part from one interval would stay.",
					fits_other_weeks(flow->matched, a)
						? MONDAY_WEEKS
						: "Have the source take in all the rows that belong to a key, or use "
						  "intervals that fit the key."});
}

/* As where date_trunc('week', :date) files a week from Sunday under the Monday before. */
static void
check_label(Review *review, Flow *flow, Slice run)
{
	Slice first_day = slice_of_interval(run.start, run.start + USECS_PER_DAY);
	Slice day_before = slice_of_interval(run.start - USECS_PER_DAY, run.start);
	Slice last_day = slice_of_interval(run.end - USECS_PER_DAY, run.end);
	Certainty certainty;
	const List *sources = main_sources(flow, run, &certainty);
	ListCell *cell;

	if (sources == NIL || access_is_same(linitial(sources), first_day, day_before))
		return;
	foreach (cell, flow->inserted->dimensions)
	{
		Access label = {.dimensions = list_make1(lfirst(cell))};
		const RowLimit *limit = ((Dimension *) lfirst(cell))->limit;

		if (limit->kind == LIMIT_VALUE && line_of(limit->type) >= LINE_DATE &&
			fits_other_weeks(&label, run) && access_is_same(&label, first_day, day_before) &&
			!access_is_same(&label, first_day, last_day))
			guard_object(
				review, flow,
				(Objection){GUARD_GRAIN, LIKELY, marker_offset(limit),
							"a run's rows are filed under a week that begins on another day",
							"Some of them belong to the next week.", MONDAY_WEEKS});
	}
}

void
guard_overwrites(Review *review, Flow *flow)
{
	int doubts = list_length(review->doubts);

	if (flow->inserted != NULL)
		check_label(review, flow, review_run(review, 0));
	if (flow->matched == NULL || strcmp(flow->matched->table, flow->table) != 0 ||
		(flow->keys == NIL && flow->updated == NULL))
		return;
	for (int i = 0; i < PAIRS && list_length(review->doubts) == doubts; i++)
		check_buckets(review, flow, review_run(review, i), review_run(review, i + 1));
}
