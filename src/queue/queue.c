/*
 * queue.c
 *		A worker's transactions on its backfill's queue.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "queue/queue.h"

/* Workers update this row too, and only an MVCC snapshot is sure to find it meanwhile. */
bool
queue_find_backfill(Record *backfill, int64 backfill_id)
{
	ScanKeyData key = record_id_key(backfill, COLUMN_backfill_id, backfill_id);

	record_scan(backfill, "backfill_pkey", GetLatestSnapshot(), &key, 1);
	return record_next(backfill, ForwardScanDirection);
}

static bool
find_own_backfill(Record *backfill, Queue *queue)
{
	int64 id = queue->cursor.backfill_id;
	bool found = (record_fetch(backfill, queue->backfill_location) &&
				  record_int64(backfill, COLUMN_backfill_id) == id) ||
				 queue_find_backfill(backfill, id);

	queue->backfill_location = backfill->location;
	return found;
}

LockOutcome
queue_enter(Queue *queue, bool may_give_way)
{
	LockOutcome outcome =
		lock_backfill_shared(queue->installation, queue->cursor.backfill_id, may_give_way);
	Record backfill;

	if (outcome != LOCK_TAKEN)
		return outcome;

	/* No row is read by this snapshot. It is there for TOAST, and for triggers. */
	PushActiveSnapshot(GetTransactionSnapshot());
	queue->tally = (Tally){0};
	queue->is_current = false;
	record_open(&backfill, TABLE_BACKFILL, AccessShareLock);
	if (find_own_backfill(&backfill, queue))
	{
		queue->epoch = record_int64(&backfill, COLUMN_tally_epoch);
		queue->has_started = !record_is_null(&backfill, COLUMN_started_at);
		queue->is_current =
			queue->definition != NULL &&
			queue->definition->version == DatumGetInt32(record_get(&backfill, COLUMN_version));
	}
	record_close(&backfill);
	record_open(&queue->run, TABLE_RUN, RowExclusiveLock);
	return LOCK_TAKEN;
}

void
queue_leave(Queue *queue)
{
	record_close(&queue->run);
	tally_write(&queue->tally, queue->cursor.backfill_id, queue->epoch, &queue->tally_location);
	PopActiveSnapshot();
}

void
queue_reload(Queue *queue)
{
	if (queue->definition != NULL)
		definition_free(queue->definition);
	queue->definition = NULL;
	queue->definition = definition_load(queue->cursor.backfill_id);
	if (queue->definition == NULL)
		return;
	queue->cursor.newest_first = queue->definition->newest_first;
	queue->cursor.run_id = queue->definition->head_run_id;
}

void
queue_keep_piece(Queue *queue, const Jsonb *piece)
{
	Jsonb *copy = piece != NULL ? MemoryContextAlloc(TopMemoryContext, VARSIZE(piece)) : NULL;

	if (queue->piece != NULL)
		pfree(queue->piece);
	queue->piece = copy != NULL ? memcpy(copy, piece, VARSIZE(piece)) : NULL;
}

/* It does not wait for the row's lock. If that is taken, the next claim tries again. */
void
queue_note_start(Queue *queue, TimestampTz started_at)
{
	Record backfill;

	if (queue->has_started)
		return;
	record_open(&backfill, TABLE_BACKFILL, RowExclusiveLock);
	if (find_own_backfill(&backfill, queue) && record_is_null(&backfill, COLUMN_started_at) &&
		record_try_lock(&backfill))
	{
		record_set(&backfill, COLUMN_started_at, TimestampTzGetDatum(started_at));
		record_update(&backfill);
	}
	record_close(&backfill);
}
