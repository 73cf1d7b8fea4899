/*
 * turns.c
 *		Whether it is an asset's turn in a run, and if not whose it is.
 *
 * What has finished is read from the tables, so a run keeps its turn while it is parked and after
 * its worker is lost. Runs are searched in reverse of the queue's order: the one found is then the
 * last that is in the way, and once that has finished the others usually have too.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "queue/blocks.h"
#include "queue/turns.h"
#include "store/store.h"

/* Once a search has tried so many runs in vain, it and later ones for that asset go by blocks. */
#define MAX_MISSES 32

/* Each upstream backfill, and each version of one, needs another. */
#define MAX_UPSTREAM_FINDERS 256

static const Turn now = {TURN_NOW};
static const Turn unknown = {TURN_UNKNOWN};

/* A finder lasts as long as this definition, and serves one version of the backfill searched. */
typedef struct KeptFinder
{
	RunFinder finder;
	int32 version;
} KeptFinder;

static RunFinder *
finder_for(List **kept_finders, MemoryContext context, RunFinder wanted, int32 version)
{
	MemoryContext caller;
	KeptFinder *kept;
	ListCell *cell;

	foreach (cell, *kept_finders)
	{
		kept = lfirst(cell);
		if (kept->finder.backfill_id == wanted.backfill_id && kept->version == version &&
			kept->finder.wanted == wanted.wanted &&
			(wanted.asset == NULL || strcmp(kept->finder.asset, wanted.asset) == 0))
			return &kept->finder;
	}
	caller = MemoryContextSwitchTo(context);
	kept = palloc(sizeof(KeptFinder));
	*kept = (KeptFinder){wanted, version};
	kept->finder.asset = wanted.asset != NULL ? pstrdup(wanted.asset) : NULL;
	kept->finder.context = context;
	*kept_finders = lappend(*kept_finders, kept);
	MemoryContextSwitchTo(caller);
	return &kept->finder;
}

static void
free_finders(List *kept_finders)
{
	ListCell *cell;

	foreach (cell, kept_finders)
	{
		KeptFinder *kept = lfirst(cell);

		list_free_deep(kept->finder.unwanted);
		pfree(unconstify(char *, kept->finder.asset));
	}
	list_free_deep(kept_finders);
}

/* For this backfill. With no asset it is for whole runs, as bare SQL's are too. */
static RunFinder *
own_finder(Definition *definition, Asset *asset, int wanted)
{
	const char *name = asset != NULL && definition->pipeline != NULL ? asset->name : NULL;

	return finder_for(asset != NULL ? &asset->finders : &definition->finders, definition->context,
					  (RunFinder){definition->backfill_id, name, wanted}, definition->version);
}

/* All runs before or after this one in the queue, the nearest first. */
static RunRange
side_of(const Definition *definition, int64 run_id, bool earlier)
{
	return progress_side(run_id, earlier != definition->newest_first);
}

/* The runs in which the link's leader goes before the follower in this run, and may meet it. */
static RunRange
turn_range(Part *follower, int64 run_id, const Link *link)
{
	const Definition *definition = follower->definition;
	bool only_earlier = link->leader == follower->asset || definition->refilled_table != NULL;
	RunRange range = side_of(definition, run_id, true);
	bool has_lower;
	bool has_higher;
	const Slice *own = &follower->slice;

	if (!only_earlier)
	{
		range.low = NO_LOW_ID;
		range.high = NO_HIGH_ID;
	}
	range.unsettled = run_id;
	has_lower = range.low < run_id;
	has_higher = range.high > run_id;
	range.span = precedence_span(follower, link, has_lower, has_higher);
	if (range.span.has_interval && range.span.start >= own->start)
		range.low = Max(range.low, run_id);
	if (range.span.has_interval && range.span.end <= own->end)
		range.high = Min(range.high, run_id);
	return range;
}

typedef struct LinkTest
{
	Part *follower;
	const Link *link;
	MemoryContext context; /* for one run's extent */
	Meeting meeting;
	int misses;
	bool is_apart; /* the search has stopped at a block that it can pass over */
	IdRange block;
} LinkTest;

static bool
is_in_the_way(const FoundRun *run, LinkTest *test)
{
	Part leader = {test->follower->definition, test->link->leader, run->slice,
				   test->follower->is_owners_session};
	MemoryContext caller;

	MemoryContextReset(test->context);
	caller = MemoryContextSwitchTo(test->context);
	test->meeting = precedence_meeting(test->follower, test->link, &leader);
	MemoryContextSwitchTo(caller);
	return run->progress == PROGRESS_BROKEN ? test->meeting.reads : test->meeting.meets;
}

static bool
stops_search(const FoundRun *run, void *argument)
{
	LinkTest *test = argument;

	test->is_apart = (test->misses++ >= MAX_MISSES || test->link->leader->blocks != NULL) &&
					 blocks_find_apart(test->follower, test->link, run->run_id, &test->block);
	return test->is_apart || is_in_the_way(run, test);
}

static bool
find_in_the_way(RunFinder *finder, RunRange range, LinkTest *test, FoundRun *found)
{
	while (progress_find(finder, range, stops_search, test, found))
	{
		if (!test->is_apart)
			return true;
		if (range.descending)
			range.high = test->block.low - 1;
		else
			range.low = test->block.high + 1;
	}
	return false;
}

static Turn
follow_link(Definition *definition, Candidate *candidate, const Link *link)
{
	/* Where whole runs take turns, the earlier ones have finished, though perhaps in failure. */
	int wanted = (definition->refilled_table == NULL ? PROGRESS_UNFINISHED : 0) |
				 (link->is_upstream ? PROGRESS_BROKEN : 0);
	LinkTest test = {&candidate->part, link};
	RunRange range;
	FoundRun found;

	/* Of a table that each run refills, the follower reads only what its own run has put there. */
	if (wanted == 0 || link->is_refill)
		return now;

	/* In its own run, an asset is a candidate only once its upstreams are done. */
	range = turn_range(&candidate->part, candidate->run_id, link);
	if (range.low > range.high ||
		(range.low == range.high && range.low == candidate->run_id && link->is_upstream))
		return now;
	if (!candidate->may_read_tables)
		return unknown;

	/* The follower's extent must outlast the context, which goes with the transaction's. */
	(void) precedence_extent(&candidate->part);
	test.context =
		AllocSetContextCreate(CurrentMemoryContext, "backfill turn", ALLOCSET_SMALL_SIZES);
	if (!find_in_the_way(own_finder(definition, link->leader, wanted), range, &test, &found))
		return now;
	return (Turn){found.progress == PROGRESS_BROKEN ? TURN_NEVER : TURN_AFTER, found.run_id,
				  link->leader->name, test.meeting.table};
}

static Turn
follow_earlier_runs(Definition *definition, const Candidate *candidate)
{
	FoundRun found;

	if (!progress_find(own_finder(definition, NULL, PROGRESS_UNFINISHED),
					   side_of(definition, candidate->run_id, true), NULL, NULL, &found))
		return now;
	return (Turn){TURN_AFTER, found.run_id, NULL, definition->refilled_table};
}

/*
 * A run that has begun goes on to its end, or it would lose what it has staged. So one that has
 * been retried waits for a later run that is under way. No other can begin before the retried run
 * has finished, so once none is found none will be.
 */
static Turn
follow_whole_runs(Definition *definition, const Candidate *candidate)
{
	FoundRun found;
	Turn turn;

	if (candidate->has_begun)
		return now;
	turn = follow_earlier_runs(definition, candidate);
	if (turn.verdict == TURN_NOW && candidate->was_claimed &&
		progress_find(own_finder(definition, NULL, PROGRESS_UNDER_WAY),
					  side_of(definition, candidate->run_id, false), NULL, NULL, &found))
		return (Turn){TURN_AFTER, found.run_id, NULL, definition->refilled_table};
	return turn;
}

static Turn
avoid_attempt(Definition *definition, Candidate *candidate, const FoundRun *run)
{
	Part other = {definition, NULL, run->slice, candidate->part.is_owners_session};
	Turn turn = {TURN_AFTER_ATTEMPT, run->run_id, run->executing};
	ListCell *cell;

	other.asset = definition_find_asset(definition, run->executing);
	if (other.asset == NULL)
		return now;
	if (other.asset == candidate->part.asset && other.asset->depends_on_past)
		return turn;
	foreach (cell, precedence_links(definition, other.asset))
	{
		const Link *link = lfirst(cell);
		Meeting meeting;

		if (link->leader != candidate->part.asset || link->is_refill)
			continue;
		meeting = precedence_meeting(&other, link, &candidate->part);
		turn.table = meeting.table;
		return meeting.meets ? turn : now;
	}
	return now;
}

/*
 * A part that should follow the candidate may be executing already, if the candidate has been
 * retried or the SQL has changed since that began. Either makes a new version.
 */
static Turn
avoid_attempts(Queue *queue, Candidate *candidate)
{
	Definition *definition = queue->definition;
	Turn turn = now;
	ListCell *cell;

	if (definition->version == 1 || !candidate->may_be_overtaken ||
		(definition->pipeline == NULL && candidate->part.asset->links == NIL))
		return now;
	if (!candidate->may_read_tables)
		return unknown;

	foreach (cell, queue->claimed_by_others())
	{
		FoundRun run;

		if (turn.verdict == TURN_NOW &&
			progress_of(GetLatestSnapshot(), *(int64 *) lfirst(cell), NULL, &run) &&
			run.executing != NULL)
			turn = avoid_attempt(definition, candidate, &run);
	}
	return turn;
}

static Turn
follow_own_backfill(Queue *queue, Candidate *candidate)
{
	Definition *definition = queue->definition;
	Turn turn = now;
	ListCell *cell;

	/* Each of its runs starts only when the one before has succeeded (head_is_blocked). */
	if (definition->depends_on_past)
		return now;

	/* Any two runs of an undo may write the same rows. */
	if (definition->undoes != 0)
		return candidate->may_read_tables ? follow_earlier_runs(definition, candidate) : unknown;

	if (definition->refilled_table != NULL)
		turn = follow_whole_runs(definition, candidate);
	foreach (cell, precedence_links(definition, candidate->part.asset))
	{
		if (turn.verdict == TURN_NOW)
			turn = follow_link(definition, candidate, lfirst(cell));
	}
	if (turn.verdict == TURN_NOW && definition->refilled_table == NULL)
		turn = avoid_attempts(queue, candidate);
	return turn;
}

/* Of another backfill, by the reaches that its workers have stored. This evaluates nothing. */
static bool
goes_run_by_run(int64 backfill_id)
{
	Definition *other = definition_load(backfill_id);
	bool result;
	ListCell *cell;

	if (other == NULL)
		return false;
	foreach (cell, other->assets)
	{
		Asset *asset = lfirst(cell);

		if (asset->reach_text != NULL)
			precedence_set_reach(other, asset, asset->reach_text);
	}
	precedence_prepare(other);
	result = precedence_is_by_run(other);
	definition_free(other);
	return result;
}

static void
leave_out_later(Slice *span, const Slice *own, bool newest_first)
{
	if (newest_first)
		span->start = own->start;
	else
		span->end = own->end;
}

static bool
lies_within(const Slice *span, const Slice *own)
{
	return span->start >= own->start && span->end <= own->end;
}

/* "upstream" is a row of backfill_catalog.upstream_backfills(). */
static Turn
follow_upstream_backfill(Definition *definition, Candidate *candidate, const Row *upstream)
{
	const Slice *own = &candidate->part.slice;
	RunFinder wanted = {row_int64(upstream, "backfill_id"), row_text(upstream, "asset"),
						PROGRESS_UNFINISHED};
	RunRange range = {precedence_time_read(&candidate->part, row_texts(upstream, "writes")),
					  NO_LOW_ID, NO_HIGH_ID, !row_bool(upstream, "newest_first"),
					  candidate->run_id};
	FoundRun found;

	/* Such a backfill cannot get to its later runs before this one has finished. */
	if (wanted.backfill_id == definition->backfill_id && definition->refilled_table != NULL)
		return now;
	if (row_bool(upstream, "waits_for_us"))
		leave_out_later(&range.span, own, definition->newest_first);
	if (!lies_within(&range.span, own) && row_bool(upstream, "leads_back") &&
		goes_run_by_run(wanted.backfill_id))
		leave_out_later(&range.span, own, row_bool(upstream, "newest_first"));

	if (lies_within(&range.span, own) ||
		!progress_find(finder_for(&definition->upstream_finders, definition->context, wanted,
								  row_int32(upstream, "version")),
					   range, NULL, NULL, &found))
		return now;
	return (Turn){TURN_AFTER, found.run_id, wanted.asset, NULL, row_text(upstream, "uri")};
}

/* That its own interval is covered has been seen to by check_waits(). */
static Turn
follow_uris(Definition *definition, Candidate *candidate)
{
	const Asset *asset = candidate->part.asset;
	Turn turn = now;
	List *upstreams;
	ListCell *cell;

	if (!asset->waits_for_uris || asset->reach == NULL || !candidate->part.slice.has_interval)
		return now;
	if (list_length(definition->upstream_finders) > MAX_UPSTREAM_FINDERS)
	{
		free_finders(definition->upstream_finders);
		definition->upstream_finders = NIL;
	}
	upstreams = store_rows("SELECT * FROM backfill_catalog.upstream_backfills($1, $2, $3)",
						   INT64_ARG(definition->backfill_id), text_arg(asset->name),
						   BOOL_ARG(precedence_is_by_run(definition)));
	foreach (cell, upstreams)
	{
		if (turn.verdict == TURN_NOW)
			turn = follow_upstream_backfill(definition, candidate, lfirst(cell));
	}
	return turn;
}

Turn
turn_find(Queue *queue, Candidate *candidate)
{
	Turn turn = follow_own_backfill(queue, candidate);

	return turn.verdict == TURN_NOW ? follow_uris(queue->definition, candidate) : turn;
}

static void
add_writes(WriteSummary *summary, const WriteSummary *more)
{
	for (int i = 0; i < more->count && summary->count + more->count <= SUMMARY_WRITES; i++)
		summary->writes[summary->count + i] = more->writes[i];
	summary->count += more->count;
}

/* A run needs what it has staged until its end, so all its assets count as writing that. */
bool
turn_summarize(Candidate *candidate, WriteSummary *summary)
{
	Part *part = &candidate->part;
	ListCell *cell;

	summary->count = 0;
	if (part->asset->writes_tables)
		extent_summarize(precedence_extent(part), summary);
	foreach (cell, part->definition->fillers)
	{
		Part filler = {part->definition, lfirst(cell), part->slice};
		WriteSummary more;

		if (filler.asset == part->asset)
			continue;
		extent_summarize(precedence_extent(&filler), &more);
		add_writes(summary, &more);
	}
	return summary->count > 0;
}

/* Most runs have no waiter, which one probe of an index shows more cheaply than a query. */
void
turn_pass_on(const Queue *queue, int64 run_id)
{
	Record asset_run;
	ScanKeyData key;
	bool is_awaited;

	record_open(&asset_run, TABLE_ASSET_RUN, AccessShareLock);
	key = record_id_key(&asset_run, COLUMN_awaited_run, run_id);
	record_scan(&asset_run, "asset_run_awaiting", SnapshotSelf, &key, 1);
	is_awaited = record_next(&asset_run, ForwardScanDirection);
	record_close(&asset_run);
	if (is_awaited)
		store_rows("SELECT backfill_catalog.pass_turn_on($1, $2)",
				   INT64_ARG(queue->cursor.backfill_id), INT64_ARG(run_id));
}
