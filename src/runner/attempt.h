/*
 * attempt.h
 *		Doing what a claim is for, and recording how it went.
 */
#ifndef BACKFILL_ATTEMPT_H
#define BACKFILL_ATTEMPT_H

#include "runner/worker_state.h"

/* True if the worker then has another claim, which replaces this one. */
extern bool attempt_make(WorkerState *worker, Claim *claim);

#endif
