/*
 * queue.h
 *		A worker's transactions on its backfill's queue.
 */
#ifndef BACKFILL_QUEUE_H
#define BACKFILL_QUEUE_H

#include "queue/definition.h"
#include "queue/lock.h"
#include "queue/order.h"
#include "queue/tally.h"

typedef struct Queue
{
	Installation installation;
	QueueCursor cursor;
	Definition *definition;
	TimestampTz looked_at_parked;
	ItemPointerData backfill_location;
	ItemPointerData tally_location;

	/* Set by queue_enter, for one transaction. */
	bool is_current; /* the definition is the latest */
	bool has_started;
	int64 epoch;
	Record run;
	Tally tally;
} Queue;

/* Lock the backfill, shared. Everything in claim.h goes between these two. */
extern LockOutcome queue_enter(Queue *queue, bool may_give_way);
extern void queue_leave(Queue *queue);

/* Take up the latest definition. It is NULL afterwards if the backfill is gone. */
extern void queue_reload(Queue *queue);

/* Record when the backfill's first run started, unless that has been done. */
extern void queue_note_start(Queue *queue, TimestampTz started_at);

/* Read the latest committed row of a backfill. False if there is none. */
extern bool queue_find_backfill(Record *backfill, int64 backfill_id);

#endif
