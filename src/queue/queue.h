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

typedef enum Reservation
{
	RESERVED,
	RESERVED_BY_SIBLING, /* another worker is claiming that very run */
	RESERVATION_REFUSED  /* it must not execute beside some run that is in flight */
} Reservation;

/*
 * Says whether a run may be executed now, and if so keeps runs that overlap it from starting. It is
 * asked first without "writes", and again with them once the asset is known, if it has any.
 */
typedef Reservation (*ReserveRun)(int64 run_id, const Slice *slice, const WriteSummary *writes,
								  void *argument);

typedef struct Queue
{
	/* What the worker knows of other workers. */
	ReserveRun reserve;
	void *reserve_argument;
	List *(*claimed_by_others)(void); /* the ids of this backfill's runs, as int64 * */

	Installation installation;
	QueueCursor cursor;
	Definition *definition;
	TimestampTz looked_at_parked;
	int64 moved_run; /* the last that this worker moved on, until its waiters are woken */
	Jsonb *piece;    /* of the run that it claimed last, or NULL */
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

/* Replace queue->piece by a copy of this one, which may be NULL. */
extern void queue_keep_piece(Queue *queue, const Jsonb *piece);

/* Record when the backfill's first run started, unless that has been done. */
extern void queue_note_start(Queue *queue, TimestampTz started_at);

/* Read the latest committed row of a backfill. False if there is none. */
extern bool queue_find_backfill(Record *backfill, int64 backfill_id);

#endif
