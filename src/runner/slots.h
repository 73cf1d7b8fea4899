/*
 * slots.h
 *		The life of a worker's slot in shared memory, from its registration to its exit.
 */
#ifndef BACKFILL_SLOTS_H
#define BACKFILL_SLOTS_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#include "runner/gentle.h"
#include "runner/reason.h"

/* What a scheduler can see of a worker. */
typedef struct WorkerView
{
	int slot;
	int64 backfill_id; /* 0 for a watcher */
	Oid owner;
	Oid extension; /* that the backfill belongs to, once the worker has looked */
	int pid;       /* 0 until it has started */
	int64 run_id;  /* 0 if it has no claim */
	int32 token;
	Reason held_by;    /* why it starts no run */
	int64 held_by_run; /* the run that is in its way, or 0 */
	bool has_worked;   /* it has got as far as looking for a run */
	bool has_claimed;
	Stint stint; /* if its backfill is gentle */

	bool has_exited;
	TimestampTz exited_at;
	bool left_cleanly;
	bool lacked_resources;  /* if it did not: it ran out of disk space or memory */
	TimestampTz not_before; /* of any worker that replaces it */
} WorkerView;

typedef enum Interruption
{
	INTERRUPTION_NONE,
	INTERRUPTION_REVOKED,
	INTERRUPTION_YIELD,
	INTERRUPTION_TIMEOUT
} Interruption;

/* This database's workers, as a list of WorkerView. With "reap", it has those that have exited. */
extern List *slots_survey(bool reap);

/* Has no effect if the worker has moved on from the claim in the view. */
extern void slots_interrupt(const WorkerView *worker, Interruption interruption);

/* For workers. False if the scheduler has given up waiting for this one. */
extern bool slot_attach(Datum argument, Oid *database, WorkerView *self);
extern void slot_set_extension(Oid extension);
extern void slot_note_working(void);
extern void slot_set_claim(int64 run_id, int32 token);
extern void slot_set_held(const Reason *reason, int64 by_run);
extern void slot_set_stint(Stint stint);

/* Safe in a signal handler. */
extern Interruption slot_interruption(void);

/* Whether an error is for want of something that may soon be there again, such as disk space. */
extern bool slot_is_shortage(int sqlstate);

/* Record that the exit to come is by choice. */
extern void slot_leave(TimestampTz not_before);

#endif
