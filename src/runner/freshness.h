/*
 * freshness.h
 *		What a worker finds out before an attempt, so that its success can say what is stale.
 */
#ifndef BACKFILL_FRESHNESS_H
#define BACKFILL_FRESHNESS_H

#include "runner/worker_state.h"

/* In a transaction of its own, which must end before the attempt reads anything. */
extern Freshness freshness_read(WorkerState *worker, const Claim *claim);

#endif
