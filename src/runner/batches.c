/*
 * batches.c
 *		A worker's part in a backfill by key: drawing the batch that it has claimed, and sizing it.
 *
 * All the keys that are not in a batch yet are one queued run. Whoever claims it keeps the first
 * of them, and queues the rest as a new run. That is committed before the batch is executed, so
 * that another worker can go on meanwhile.
 */
#include "postgres.h"

#include <float.h>

#include "access/xact.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "runner/batches.h"
#include "store/store.h"

/* What a batch should take, in microseconds. With a batch_size only the timeout matters. */
static double
aim_of(const Definition *definition)
{
	return definition->batch_size > 0 ? DBL_MAX : (double) definition->batch_time;
}

/* Half of the timeout leaves room for batches that are slower than the last. */
static int64
choose_size(const WorkerState *worker, const Piece *whole)
{
	const Definition *definition = worker->queue.definition;
	double longest = definition->timeout > 0 ? (double) definition->timeout / 2 : DBL_MAX;
	int64 size = batch_pace_size(&worker->pace, aim_of(definition), longest);

	if (whole->most > 0)
		return whole->most;
	if (definition->batch_size > 0)
		return worker->has_timed_out ? Min(size, definition->batch_size) : definition->batch_size;
	return size > 0 ? size : whole->size > 0 ? whole->size : FIRST_BATCH_SIZE;
}

Drawing
batch_draw(WorkerState *worker)
{
	MemoryContext caller = MemoryContextSwitchTo(worker->scratch);
	Splitting splitting = splitting_from_jsonb(worker->queue.definition->splitting);
	Piece whole = piece_from_jsonb(worker->queue.piece);
	Drawing drawing;

	/* Whatever the owner's default is, our tables are written next. */
	XactIsoLevel = XACT_READ_COMMITTED;
	PushActiveSnapshot(GetTransactionSnapshot());
	drawing = keys_draw(&splitting, &whole, choose_size(worker, &whole));
	PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
	return drawing;
}

static Argument
piece_argument(const Piece *piece, bool exists)
{
	return (Argument){JSONBOID, JsonbPGetDatum(piece_to_jsonb(piece)), !exists};
}

bool
batch_record(WorkerState *worker, Claim *claim, const Drawing *drawing)
{
	Argument batch = piece_argument(&drawing->batch, !drawing_is_of_empty_table(drawing));

	if (!row_bool(store_row("SELECT backfill_catalog.note_batch($1, $2, $3, $4, $5) AS is_ours",
							INT64_ARG(claim->run_id), INT32_ARG(claim->token), batch,
							INT64_ARG(drawing->rows),
							piece_argument(&drawing->rest, drawing->has_rest)),
				  "is_ours"))
		return false;
	queue_keep_piece(&worker->queue, DatumGetJsonbP(batch.value));
	claim->is_undrawn = false;
	claim->key_count = drawing->rows;
	return true;
}

void
batch_note_end(WorkerState *worker, const Claim *claim, bool timed_out)
{
	if (claim->key_count == 0)
		return;
	worker->has_timed_out |= timed_out;
	batch_pace_note(&worker->pace,
					(BatchMeasure){(double) claim->key_count,
								   (double) (GetCurrentTimestamp() - claim->started_at)},
					aim_of(worker->queue.definition));
}
