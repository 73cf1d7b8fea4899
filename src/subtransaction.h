/*
 * subtransaction.h
 *		Calling a function in a subtransaction, so that its error, writes or locks can be dropped.
 *
 * The work is called in the caller's memory context, and an error is returned in it.
 */
#ifndef BACKFILL_SUBTRANSACTION_H
#define BACKFILL_SUBTRANSACTION_H

typedef void (*SubtransactionWork)(void *arg);

/* What becomes of work that succeeds. Work that fails is always rolled back. */
typedef enum SubtransactionEnd
{
	SUBTRANSACTION_KEEP,
	SUBTRANSACTION_ROLL_BACK
} SubtransactionEnd;

/* Returns the work's error, or NULL. A cancel is raised, since it is meant for the caller too. */
extern ErrorData *subtransaction_try(SubtransactionWork work, void *arg, SubtransactionEnd end);

/* Whether an error says nothing about the work, as a deadlock does. */
extern bool subtransaction_error_is_passing(const ErrorData *error);

/* As subtransaction_try, but raises such errors. */
extern ErrorData *subtransaction_probe(SubtransactionWork work, void *arg, SubtransactionEnd end);

/* Do the work and roll it back. Its error is raised. */
extern void subtransaction_rehearse(SubtransactionWork work, void *arg);

#endif
