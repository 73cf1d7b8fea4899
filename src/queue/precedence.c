/*
 * precedence.c
 *		Which asset of which run must go before which, judged by their reach.
 *
 * The parts of a backfill are ordered by asset first and by run second. Where two parts meet, the
 * later in that order follows the earlier. It is a total order, so waits cannot form a cycle.
 *
 * A staging table breaks that: were the asset that refills it to go first in all runs, its readers
 * would see only the last filling. Such a backfill is ordered by run first.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

#include "queue/precedence.h"
#include "reach/changes.h"
#include "store/identity.h"
#include "subtransaction.h"

/* Reading and evaluating a reach call functions that the SQL names, so the owner must do it. */
static Identity
become_owner(const Definition *definition, const Asset *asset)
{
	Identity previous = identity_assume(definition->owner, SECURITY_RESTRICTED_OPERATION);

	settings_apply(asset->settings, GUC_ACTION_SAVE);
	return previous;
}

typedef struct Reading
{
	const Definition *definition;
	Asset *asset;
	char *text;
} Reading;

static void
read_reach(void *argument)
{
	Reading *reading = argument;
	Asset *asset = reading->asset;
	Identity previous = become_owner(reading->definition, asset);
	Script *script = asset->script != NULL ? asset->script : script_parse(&asset->source);

	settings_pin("lock_timeout", "1ms");
	reading->text = reach_to_text(reach_of_script(script));
	if (script != asset->script)
		script_free(script);
	identity_restore(previous);
}

char *
precedence_read_reach(const Definition *definition, Asset *asset)
{
	Reading reading = {definition, asset};

	if (subtransaction_try(read_reach, &reading, SUBTRANSACTION_ROLL_BACK) != NULL)
		return NULL;
	return reading.text;
}

void
precedence_set_reach(const Definition *definition, Asset *asset, const char *text)
{
	MemoryContext caller = MemoryContextSwitchTo(definition->context);

	asset->reach_text = pstrdup(text);
	asset->reach = reach_from_text(text);
	asset->blocks = NULL;
	asset->writes_tables = reach_tables_written(asset->reach) != NIL;
	MemoryContextSwitchTo(caller);
}

static bool
takes_part(const Asset *asset)
{
	return asset->reach != NULL && !asset->excluded;
}

static bool
is_ordered(const Asset *asset)
{
	return takes_part(asset) && !asset->is_unordered;
}

/* A table that every run of one asset empties, and that the other reads. */
static const char *
table_emptied(const Asset *emptier, const Asset *reader)
{
	return is_ordered(emptier) && is_ordered(reader)
			   ? reach_refills_for(emptier->reach, reader->reach)
			   : NULL;
}

static void
note_filler(Definition *definition, Asset *filler, const char *table)
{
	definition->refilled_table = table;
	definition->fillers = list_append_unique_ptr(definition->fillers, filler);
}

/* A staging table is emptied either by the asset that fills it, or once it has been read. */
static void
note_staging(Definition *definition, int emptier_place, int reader_place)
{
	Asset *emptier = list_nth(definition->assets, emptier_place);
	const char *table = table_emptied(emptier, list_nth(definition->assets, reader_place));

	if (table == NULL)
		return;
	if (emptier_place < reader_place)
		note_filler(definition, emptier, table);
	for (int i = 0; i < reader_place; i++)
	{
		Asset *filler = list_nth(definition->assets, i);

		if (!is_ordered(filler) || !texts_contain(reach_tables_written(filler->reach), table))
			continue;
		note_filler(definition, filler, table);
		note_filler(definition, emptier, table);
	}
}

void
precedence_prepare(Definition *definition)
{
	MemoryContext caller = MemoryContextSwitchTo(definition->context);

	definition->refilled_table = NULL;
	definition->fillers = NIL;
	definition->emptied_tables = NIL;
	for (int i = 0; i < list_length(definition->assets); i++)
	{
		Asset *asset = list_nth(definition->assets, i);

		CHECK_FOR_INTERRUPTS();
		asset->place = i;
		asset->knows_links = false;
		asset->upstreams = NULL;
		if (asset->reach != NULL)
			definition->emptied_tables =
				list_concat(definition->emptied_tables, reach_tables_emptied(asset->reach));
		for (int j = 0; j < i; j++)
		{
			Asset *earlier = list_nth(definition->assets, j);

			if (texts_contain(asset->depends_on, earlier->name))
				asset->upstreams =
					bms_add_member(bms_add_members(asset->upstreams, earlier->upstreams), j);
		}
		for (int j = 0; j < list_length(definition->assets); j++)
			note_staging(definition, j, i);
	}
	MemoryContextSwitchTo(caller);
}

static bool
hides_writes(const Asset *asset)
{
	return reach_hides_writes(asset->reach) || reach_is_provisional(asset->reach);
}

static Link
link_between(const Definition *definition, const Asset *follower, Asset *leader)
{
	Link link = {.leader = leader,
				 .is_upstream = bms_is_member(leader->place, follower->upstreams)};

	if (!takes_part(leader) || (follower->is_unordered && !link.is_upstream))
		return link;
	link.by_extent = reaches_may_meet(follower->reach, leader->reach) != NULL;
	link.is_refill = link.by_extent && leader != follower &&
					 (list_member_ptr(definition->fillers, leader) ||
					  reach_refills_for(leader->reach, follower->reach) != NULL);
	link.by_time =
		link.is_upstream && (hides_writes(leader) || follower->reads_back || follower->reads_ahead);
	return link;
}

List *
precedence_links(const Definition *definition, Asset *follower)
{
	MemoryContext caller;

	if (follower->knows_links)
		return follower->links;

	caller = MemoryContextSwitchTo(definition->context);
	follower->links = NIL;
	for (int i = follower->place; i >= 0 && takes_part(follower); i--)
	{
		Link link = link_between(definition, follower, list_nth(definition->assets, i));

		if (link.by_extent || link.by_time)
			follower->links =
				lappend(follower->links, memcpy(palloc(sizeof(Link)), &link, sizeof(Link)));
	}
	follower->knows_links = true;
	MemoryContextSwitchTo(caller);
	return follower->links;
}

static Identity
begin_evaluating(const Part *part, const Asset *asset)
{
	Assert(!part->is_owners_session || asset == part->asset);
	return part->is_owners_session ? (Identity){0} : become_owner(part->definition, asset);
}

static void
end_evaluating(const Part *part, Identity previous)
{
	if (!part->is_owners_session)
		identity_restore(previous);
}

const Extent *
precedence_extent(Part *part)
{
	if (part->extent == NULL)
	{
		Identity previous = begin_evaluating(part, part->asset);

		part->extent = reach_extent(part->asset->reach, &part->slice);
		end_evaluating(part, previous);
	}
	return part->extent;
}

static Slice
hull(Slice a, Slice b)
{
	if (!a.has_interval || !b.has_interval)
		return (Slice){.has_interval = false};
	return slice_of_interval(Min(a.start, b.start), Max(a.end, b.end));
}

bool
precedence_is_by_run(const Definition *definition)
{
	return definition->depends_on_past || definition->refilled_table != NULL;
}

void
precedence_widen(Part *cover, Part *more)
{
	extent_widen(cover->extent, precedence_extent(more));
	cover->slice = hull(cover->slice, more->slice);
}

/* A day is a day of the backfill's zone. Beyond the range of timestamps, the side is open. */
static TimestampTz
shifted(TimestampTz time, Interval *distance, bool back)
{
	const int64 margin = 200 * 366 * USECS_PER_DAY; /* twice what may be declared */

	if (distance == NULL)
		return time;
	if (time < MIN_TIMESTAMP + margin || time > END_TIMESTAMP - margin)
		return back ? DT_NOBEGIN : DT_NOEND;
	return DatumGetTimestampTz(
		DirectFunctionCall2(back ? timestamptz_mi_interval : timestamptz_pl_interval,
							TimestampTzGetDatum(time), IntervalPGetDatum(distance)));
}

Slice
precedence_declared_span(const Part *part)
{
	const Asset *asset = part->asset;
	Slice span = part->slice;
	Identity previous;

	if (!span.has_interval || (asset->reads_back == NULL && asset->reads_ahead == NULL))
		return span;
	previous = begin_evaluating(part, asset);
	span.start = Min(span.start, shifted(span.start, asset->reads_back, true));
	span.end = Max(span.end, shifted(span.end, asset->reads_ahead, false));
	end_evaluating(part, previous);
	return span;
}

Slice
precedence_time_read(Part *part, const List *tables)
{
	const Extent *extent = precedence_extent(part);
	Identity previous = begin_evaluating(part, part->asset);
	Slice span = extent_time_read(extent, tables);

	end_evaluating(part, previous);
	return hull(span, precedence_declared_span(part));
}

static Slice
time_read_of(Part *follower, const Asset *leader)
{
	if (!hides_writes(leader))
		return precedence_declared_span(follower);
	if (!follower->hidden_span.has_interval)
		follower->hidden_span = precedence_time_read(follower, NIL);
	return follower->hidden_span;
}

Slice
precedence_span(Part *follower, const Link *link, bool before, bool after)
{
	Slice span = follower->slice;

	if (link->by_extent && span.has_interval)
	{
		const Extent *extent = precedence_extent(follower);
		Identity previous = begin_evaluating(follower, link->leader);

		span = extent_neighbourhood(extent, link->leader->reach, before, after);
		end_evaluating(follower, previous);
	}
	return link->by_time ? hull(span, time_read_of(follower, link->leader)) : span;
}

Meeting
precedence_meeting(Part *follower, const Link *link, Part *leader)
{
	const char *table = NULL;

	Assert(leader->asset == link->leader);
	if (link->by_extent)
	{
		table = extent_reads_from(precedence_extent(follower), precedence_extent(leader));
		if (table != NULL)
			return (Meeting){true, true, table};
	}
	if (link->by_time)
	{
		Slice span = time_read_of(follower, link->leader);

		if (slices_may_overlap(&span, &leader->slice))
			return (Meeting){true, true, NULL};
	}
	if (link->by_extent && !follower->asset->is_unordered)
		table = extents_meet(follower->extent, leader->extent);
	return (Meeting){table != NULL, false, table};
}
