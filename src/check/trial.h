/*
 * trial.h
 *		Trying something in a subtransaction, so that its error or its locks can be dropped.
 */
#ifndef BACKFILL_TRIAL_H
#define BACKFILL_TRIAL_H

typedef enum TrialEnd
{
	TRIAL_KEEP, /* if it succeeds, its locks pass to the caller */
	TRIAL_ROLL_BACK
} TrialEnd;

/*
 * Call the work in the current memory context, and return its error or NULL. A cancel, a timeout
 * and other errors that say nothing about the work are raised, not returned.
 */
extern ErrorData *trial_run(void (*work)(void *), void *arg, TrialEnd end);

#endif
