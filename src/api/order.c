/*
 * order.c
 *		What creating, defining and retrying can tell of the order of runs.
 *
 * sql/private/51_order.sql calls these with a superuser's privileges. precedence.c becomes the
 * owner for whatever may call the owner's functions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "api/arguments.h"
#include "api/pieces.h"
#include "api/results.h"
#include "queue/precedence.h"
#include "queue/progress.h"
#include "reach/changes.h"

PG_FUNCTION_INFO_V1(backfill_find_meeting);
PG_FUNCTION_INFO_V1(backfill_find_reading_ahead);
PG_FUNCTION_INFO_V1(backfill_find_overtaker);
PG_FUNCTION_INFO_V1(backfill_tables_written);
PG_FUNCTION_INFO_V1(backfill_tables_touched);

/*
 * A retry may be of a million runs. Its warning rests on so many pairs of a run and a link, which
 * between them try about MAX_TRIES runs, the nearest on each side.
 */
#define MAX_SEARCHES 5000
#define MAX_TRIES 20000

/* From the first argument, a backfill_catalog.work. An asset that cannot be read has no reach. */
static Definition *
definition_argument(FunctionCallInfo fcinfo)
{
	const Row *work = row_from_datum(PG_GETARG_DATUM(0));
	bool is_null;
	Definition *definition;
	ListCell *cell;
	ListCell *known;

	require_superuser();
	definition = definition_draft(row_from_datum(row_datum(work, "backfill", &is_null)),
								  rows_from_array(row_datum(work, "assets", &is_null)));
	forboth (cell, definition->assets, known, row_texts(work, "reach"))
	{
		Asset *asset = lfirst(cell);
		const char *text = lfirst(known);

		if (text[0] == '\0')
			text = asset->excluded ? NULL : precedence_read_reach(definition, asset);
		if (text != NULL)
			precedence_set_reach(definition, asset, text);
	}
	precedence_prepare(definition);
	return definition;
}

/* An asset's part in each run of a sample. */
static Part *
parts_of(const Definition *definition, Asset *asset, const List *sample)
{
	Part *parts = palloc(list_length(sample) * sizeof(Part));

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < list_length(sample); i++)
		parts[i] = (Part){definition, asset, *(const Slice *) list_nth(sample, i)};
	return parts;
}

/* How a link's assets meet in different runs of a sample. */
typedef struct Meetings
{
	bool are_any;
	const char *table;
	int neighbours; /* runs that meet the one before them */
} Meetings;

static Meetings
find_meetings(Part *followers, const Link *link, const List *sample)
{
	bool is_self = link->leader == followers->asset;
	Part *leaders = is_self ? followers : parts_of(followers->definition, link->leader, sample);
	Meetings found = {0};

	for (int i = 0; i < list_length(sample); i++)
	{
		for (int j = 0; j < (is_self ? i : list_length(sample)); j++)
		{
			Meeting meeting;

			if (j == i || (found.are_any && j != i - 1))
				continue;
			meeting = precedence_meeting(&followers[i], link, &leaders[j]);
			found.are_any |= meeting.meets;
			found.neighbours += meeting.meets && j == i - 1;
			if (found.table == NULL)
				found.table = meeting.table;
		}
	}
	return found;
}

/* Whether the follower keeps to its own interval of the leader, going by the sample's two ends. */
static bool
keeps_to_itself(Part *followers, const Link *link, const List *sample)
{
	Part *ends[] = {&followers[0], &followers[list_length(sample) - 1]};

	for (size_t i = 0; i < lengthof(ends); i++)
	{
		Slice span = precedence_span(ends[i], link, true, true);

		if (!span.has_interval || span.start < ends[i]->slice.start ||
			span.end > ends[i]->slice.end)
			return false;
	}
	return true;
}

static Datum
meeting_row(FunctionCallInfo fcinfo, const char *kind, const Asset *asset, const Asset *leader,
			const char *table)
{
	return result_row(fcinfo, text_arg(kind), text_arg(asset ? asset->name : NULL),
					  text_arg(leader ? leader->name : NULL), text_arg(table));
}

Datum
backfill_find_meeting(PG_FUNCTION_ARGS)
{
	Definition *definition = definition_argument(fcinfo);
	List *sample = slices_from_array(PG_GETARG_ARRAYTYPE_P(1));
	Datum result = (Datum) 0;
	ListCell *cell;

	sample_take_pieces(sample, PG_GETARG_ARRAYTYPE_P(2));
	if (definition->refilled_table != NULL)
		return meeting_row(fcinfo, "refill", linitial(definition->fillers), NULL,
						   definition->refilled_table);
	foreach (cell, definition->assets)
	{
		Asset *asset = lfirst(cell);
		Part *parts = parts_of(definition, asset, sample);
		ListCell *each;

		foreach (each, precedence_links(definition, asset))
		{
			const Link *link = lfirst(each);
			Meetings found;

			/* Only a serial asset is more worth telling than what has been found. */
			if (link->leader != asset &&
				(result != (Datum) 0 || link->is_refill || keeps_to_itself(parts, link, sample)))
				continue;
			found = find_meetings(parts, link, sample);
			if (link->leader == asset && found.neighbours == list_length(sample) - 1)
				return meeting_row(fcinfo, "serial", asset, asset, found.table);
			if (found.are_any && result == (Datum) 0)
				result = meeting_row(fcinfo, link->is_upstream ? "upstream" : "ordered", asset,
									 link->leader, found.table);
		}
	}
	if (result == (Datum) 0)
		PG_RETURN_NULL();
	return result;
}

/* The last run of the sample whose leader this follower reads, or "first" if none after that. */
static int
last_read(Part *follower, const Link *link, Part *leaders, int first, int count)
{
	int last = count - 1;

	while (last > first && !precedence_meeting(follower, link, &leaders[last]).reads)
		last--;
	return last;
}

/*
 * Whether a window that ends ahead of the run slides along with it. One that stays put, such as the
 * whole month or the whole table, is complete for the last run that has it, so that may be right.
 */
static bool
slides_ahead(Part *followers, const Link *link, const List *sample)
{
	int count = list_length(sample);
	Part *leaders = parts_of(followers->definition, link->leader, sample);
	int before = last_read(&followers[0], link, leaders, 0, count);

	for (int i = 1; i < count; i++)
	{
		int last = last_read(&followers[i], link, leaders, i, count);

		if (before >= i && last > before)
			return true;
		before = last;
	}
	return false;
}

/* With newest_first, whether the newest run of the sample reads an older one. */
static bool
reads_older(Part *followers, const Link *link, const List *sample)
{
	int last = list_length(sample) - 1;
	Part *leaders = parts_of(followers->definition, link->leader, sample);

	for (int i = 0; i < last; i++)
	{
		if (precedence_meeting(&followers[last], link, &leaders[i]).reads)
			return true;
	}
	return false;
}

static bool
reads_later_runs(Part *followers, const Link *link, const List *sample)
{
	if (followers->definition->newest_first)
		return reads_older(followers, link, sample);
	return followers->asset->reads_ahead != NULL ||
		   (!keeps_to_itself(followers, link, sample) && slides_ahead(followers, link, sample));
}

Datum
backfill_find_reading_ahead(PG_FUNCTION_ARGS)
{
	Definition *definition = definition_argument(fcinfo);
	List *sample = slices_from_array(PG_GETARG_ARRAYTYPE_P(1));
	List *names = texts_from_array(PG_GETARG_ARRAYTYPE_P(2));
	ListCell *cell;

	if (!precedence_is_by_run(definition))
		PG_RETURN_NULL();
	foreach (cell, definition->assets)
	{
		Asset *asset = lfirst(cell);
		Part *parts = parts_of(definition, asset, sample);
		ListCell *each;

		if (!texts_contain(names, asset->name))
			continue;
		foreach (each, precedence_links(definition, asset))
		{
			const Link *link = lfirst(each);

			if (link->is_upstream && !link->is_refill && reads_later_runs(parts, link, sample))
				return meeting_row(fcinfo, "upstream", asset, link->leader,
								   definition->refilled_table);
		}
	}
	PG_RETURN_NULL();
}

/* A search for a run in which an asset has succeeded that should have followed a retried one. */
typedef struct Overtaking
{
	const Link *link;
	Asset *follower;
	RunFinder finder;
	int most_tries; /* on each side */
	int tries;
	Part retried;
	Meeting meeting;
} Overtaking;

static bool
stops_search(const FoundRun *run, void *argument)
{
	Overtaking *search = argument;
	Part follower = {search->retried.definition, search->follower, run->slice};

	search->meeting = precedence_meeting(&follower, search->link, &search->retried);
	return search->meeting.meets || ++search->tries >= search->most_tries;
}

static RunFinder
success_finder(const Definition *definition, const Asset *asset)
{
	return (RunFinder){definition->backfill_id, definition->pipeline ? asset->name : NULL,
					   PROGRESS_SUCCEEDED, CurrentMemoryContext};
}

static bool
is_retried(const Asset *asset, int64 run_id, FoundRun *found)
{
	return progress_of(GetActiveSnapshot(), run_id, asset->name, found) &&
		   (found->progress & PROGRESS_UNFINISHED);
}

static bool
find_on_side(Overtaking *search, int64 run_id, bool lower, FoundRun *found)
{
	Link reversed = {.leader = search->follower, .by_extent = true};
	RunRange range = progress_side(run_id, lower);

	if (!search->link->by_time)
		range.span = precedence_span(&search->retried, &reversed, lower, !lower);
	search->tries = 0;
	return progress_find(&search->finder, range, stops_search, search, found) &&
		   search->meeting.meets;
}

static bool
find_overtaker(const Definition *definition, Overtaking *search, int64 run_id, FoundRun *found)
{
	Asset *leader = search->link->leader;

	if (!is_retried(leader, run_id, found))
		return false;
	search->retried = (Part){definition, leader, found->slice};
	return find_on_side(search, run_id, definition->newest_first, found) ||
		   (leader != search->follower &&
			find_on_side(search, run_id, !definition->newest_first, found));
}

static bool
find_later_success(const Definition *definition, const Asset *asset, int64 run_id, FoundRun *found)
{
	RunFinder finder = success_finder(definition, asset);

	return progress_find(&finder, progress_side(run_id, definition->newest_first), NULL, NULL,
						 found);
}

/* With depends_on_past an asset meets itself in every run, so the first that is retried decides. */
static int64
find_overtaken_past(const Definition *definition, const Asset *asset, const int64 *runs, int count,
					FoundRun *found)
{
	if (asset->excluded || !(asset->depends_on_past || definition->depends_on_past))
		return 0;
	for (int i = 0; i < Min(count, MAX_SEARCHES); i++)
	{
		if (is_retried(asset, runs[i], found))
			return find_later_success(definition, asset, runs[i], found) ? runs[i] : 0;
	}
	return 0;
}

Datum
backfill_find_overtaker(PG_FUNCTION_ARGS)
{
	Definition *definition = definition_argument(fcinfo);
	ArrayType *array = PG_GETARG_ARRAYTYPE_P(1);
	const int64 *runs = (const int64 *) ARR_DATA_PTR(array);
	int count = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	int searches = 0;
	int64 links = 0;
	FoundRun found;
	ListCell *cell;

	Assert(count > 0 && !ARR_HASNULL(array));

	/* A later run has refilled the table, whichever asset of the retried run is left to do. */
	if (definition->refilled_table != NULL &&
		find_later_success(definition, linitial(definition->fillers), runs[0], &found))
		return result_row(fcinfo, INT64_ARG(runs[0]), INT64_ARG(found.run_id),
						  text_arg(definition->refilled_table));

	foreach (cell, definition->assets)
		links += list_length(precedence_links(definition, lfirst(cell)));
	foreach (cell, definition->assets)
	{
		Overtaking search = {.follower = lfirst(cell),
							 .finder = success_finder(definition, lfirst(cell)),
							 .most_tries = MAX_TRIES / (int) Min(links * count + 1, MAX_SEARCHES)};
		int64 overtaken;
		ListCell *each;

		foreach (each, precedence_links(definition, search.follower))
		{
			search.link = lfirst(each);
			for (int i = 0; i < count && !search.link->is_refill && searches++ < MAX_SEARCHES; i++)
			{
				if (find_overtaker(definition, &search, runs[i], &found))
					return result_row(fcinfo, INT64_ARG(runs[i]), INT64_ARG(found.run_id),
									  text_arg(search.meeting.table));
			}
		}
		overtaken = find_overtaken_past(definition, search.follower, runs, count, &found);
		if (overtaken != 0)
			return result_row(fcinfo, INT64_ARG(overtaken), INT64_ARG(found.run_id),
							  text_arg(NULL));
	}
	PG_RETURN_NULL();
}

Datum
backfill_tables_written(PG_FUNCTION_ARGS)
{
	const Reach *reach;

	require_superuser();
	reach = reach_from_text(text_argument(fcinfo, 0));
	if (reach_hides_writes(reach) || reach_is_provisional(reach))
		PG_RETURN_NULL();
	PG_RETURN_ARRAYTYPE_P(texts_to_array(reach_tables_written(reach)));
}

Datum
backfill_tables_touched(PG_FUNCTION_ARGS)
{
	const Reach *reach;

	require_superuser();
	reach = reach_from_text(text_argument(fcinfo, 0));
	if (reach_is_provisional(reach))
		PG_RETURN_NULL();
	PG_RETURN_ARRAYTYPE_P(texts_to_array(reach_tables_touched(reach)));
}
