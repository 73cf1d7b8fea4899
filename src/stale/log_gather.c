/*
 * log_gather.c
 *		The positions that a transaction has changed, from its first write until its commit.
 *
 * They are appended to the log only then, because that is when a writer can tell whether it needs
 * to (log_table.c), and so that a transaction of any size adds few rows.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "invalidations.h"
#include "stale/log.h"
#include "stale/log_table.h"

/* What one level of subtransactions has changed in one source. */
typedef struct Gathered
{
	int64 source_id;
	int level;
	uint64 as_of; /* the invalidations of relations that had been received when it was begun */
	RangeSet set;
} Gathered;

/* Of Gathered, outer levels first, in TopTransactionContext. */
static List *gathered = NIL;

static int64 writer = 0;

/* Whether this transaction's commit has begun, and whether that is really a PREPARE. */
static bool is_ending = false;
static bool is_preparing = false;

static Gathered *
find_gathered(int64 source_id, int level)
{
	for (int i = list_length(gathered) - 1; i >= 0; i--)
	{
		Gathered *changes = list_nth(gathered, i);

		if (changes->level < level)
			break;
		if (changes->level == level && changes->source_id == source_id)
			return changes;
	}
	return NULL;
}

static void
append_gathered(void)
{
	while (gathered != NIL)
	{
		Gathered *changes = llast(gathered);

		gathered = list_delete_last(gathered);

		/* This transaction may have removed the source since, and nobody would take its rows. */
		if (changes->as_of == invalidations_received().relations ||
			OidIsValid(log_find_source(changes->source_id).relation))
			log_append(changes->source_id, &changes->set, writer, is_preparing);
	}
}

/* Deferred triggers have fired and holdable cursors have been read by the time of the first two. */
static void
at_transaction_event(XactEvent event, void *arg)
{
	is_preparing = event == XACT_EVENT_PRE_PREPARE;
	is_ending = is_preparing || event == XACT_EVENT_PRE_COMMIT;
	if (is_ending)
		append_gathered();
	else
	{
		gathered = NIL;
		writer = 0;
	}
}

/* Hand the level's changes to its parent, or forget them. */
static void
at_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	int level = GetCurrentTransactionNestLevel();
	int first = list_length(gathered);

	if (event != SUBXACT_EVENT_COMMIT_SUB && event != SUBXACT_EVENT_ABORT_SUB)
		return;
	while (first > 0 && ((Gathered *) list_nth(gathered, first - 1))->level == level)
		first--;
	while (first < list_length(gathered))
	{
		Gathered *changes = list_nth(gathered, first);
		Gathered *outer = find_gathered(changes->source_id, level - 1);

		if (event == SUBXACT_EVENT_COMMIT_SUB && outer == NULL)
		{
			changes->level--;
			first++;
			continue;
		}
		if (event == SUBXACT_EVENT_COMMIT_SUB)
			range_set_absorb(&outer->set, &changes->set);
		gathered = list_delete_nth_cell(gathered, first);
		pfree(changes->set.ranges);
		pfree(changes);
	}
}

static void
follow_transactions(void)
{
	static bool is_registered = false;

	if (is_registered)
		return;
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_subtransaction_event, NULL);
	is_registered = true;
}

static Gathered *
begin_gathering(int64 source_id, int level)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Gathered *changes = palloc(sizeof(Gathered));

	follow_transactions();
	*changes = (Gathered){source_id, level, invalidations_received().relations,
						  range_set_make(TopTransactionContext)};
	gathered = lappend(gathered, changes);
	MemoryContextSwitchTo(caller);
	return changes;
}

void
source_log_note(int64 source_id, int64 low, int64 high)
{
	int level = GetCurrentTransactionNestLevel();
	Gathered *changes = find_gathered(source_id, level);

	if (low > high)
		return;
	if (changes == NULL)
		changes = begin_gathering(source_id, level);
	range_set_add(&changes->set, (Range){low, high});

	/* Another extension's callback may write after ours has been called. */
	if (is_ending)
		append_gathered();
}

/* They stay gathered, since a rollback to a savepoint may undo this and keep the changes. */
void
source_log_flush(int64 source_id)
{
	ListCell *cell;

	foreach (cell, gathered)
	{
		Gathered *changes = lfirst(cell);

		if (changes->source_id == source_id)
			log_insert(source_id, &changes->set, writer);
	}
}

void
source_log_set_writer(int64 dataset_id)
{
	follow_transactions();
	writer = dataset_id;
}
