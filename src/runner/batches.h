/*
 * batches.h
 *		A worker's part in a backfill by key: drawing the batch that it has claimed, and sizing it.
 */
#ifndef BACKFILL_BATCHES_H
#define BACKFILL_BATCHES_H

#include "runner/worker_state.h"
#include "split/keys.h"

/* In a transaction of the sandbox that has no snapshot yet: draw the claimed batch. */
extern Drawing batch_draw(WorkerState *worker);

/* Then, under the backfill's lock. False if the claim has been taken away. */
extern bool batch_record(WorkerState *worker, Claim *claim, const Drawing *drawing);

/* The claimed run has succeeded or timed out. Does nothing unless it is a batch. */
extern void batch_note_end(WorkerState *worker, const Claim *claim, bool timed_out);

#endif
