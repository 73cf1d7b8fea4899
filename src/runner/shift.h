/*
 * shift.h
 *		A worker's state from its start to its exit, and the transactions of bookkeeping in it.
 */
#ifndef BACKFILL_SHIFT_H
#define BACKFILL_SHIFT_H

#include "catalog/claim.h"

typedef struct Shift
{
	Queue queue;
	MemoryContext scratch;  /* reset for every attempt */
	bool knows_targets;     /* of the current definition */
	TimestampTz flushed_at; /* 0 until a claim has been flushed */
	int64 obstacle;         /* the backfill whose run was last found to overlap */
	bool gave_way;          /* the attempt at hand did, to a control function */
} Shift;

/* Exit by choice. A worker that replaces this one is not to start before the time given. */
extern void shift_end(TimestampTz not_before) __attribute__((noreturn));

/* Start a transaction under the backfill's lock, with the latest definition. */
extern void shift_enter(Shift *shift);

/* Commit one that queue_enter has been called in. "claim" is what the worker then has, or NULL. */
extern void shift_commit(Shift *shift, const Claim *claim);

/* Claim a run whose interval no other worker holds. */
extern ClaimOutcome shift_claim(Shift *shift, bool only_directly, Claim *claim);

/* Whether the backfill may start runs, and its owner is still who the worker is and may log in. */
extern bool shift_may_start(const Shift *shift);

/* The asset's SQL, parsed under the settings in force. */
extern Script *shift_script(const Shift *shift, Asset *asset);

#endif
